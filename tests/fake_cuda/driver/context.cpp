#include "context.hpp"

#include <array>
#include <pthread.h>

#include "call.hpp"
#include "capture.hpp"
#include "ledger.hpp"
#include "memory.hpp"
#include "settings.hpp"
#include "stream.hpp"

namespace fake {
namespace {

auto &primaryContexts = immortal<std::array<Context, FAKE_CUDA_MAX_DEVICES>>();
auto &otherContexts = immortal<std::map<CUdevice, Context>>();
auto &stackMarks = immortal<std::map<std::vector<Context *>, uint64_t>>();

// A plain pointer, so that it is still usable from other thread-local destructors.
thread_local ThreadState *threadState = nullptr;

void endThread(void *) {
    Locked locked;
    currentFunction = "thread exit";
    if (threadState->pushes > 0 && phase == Phase::Ready)
        report(Rule::ContextStack, "a context was pushed and never popped");
    delete threadState;
    threadState = nullptr;
}

Context &alive(Context &context) {
    if (context.retains == 0)
        violate(Rule::BadHandle, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed");
    return context;
}

void destroyContext(Context &context) {
    hostWait(context.allWork);
    if (context.retains > 0) return; // another thread retained it during the wait
    destroyStreamsOf(context);
    destroyEventsOf(context);
    freeAllocationsOf(context);
    context = Context();
}

Context *popContext() {
    ThreadState &thread = thisThread();
    Context *top = thread.contexts.back();
    thread.contexts.pop_back();
    if (thread.pushes > 0) {
        --thread.pushes;
        --ledger.pushedContexts;
    }
    return top;
}

uint64_t markOfThisStack() {
    return stackMarks.emplace(thisThread().contexts, stackMarks.size()).first->second;
}

} // namespace

ThreadState &thisThread() {
    static pthread_key_t exitHook;
    static uint64_t threadsSeen = 0;
    if (!threadState) {
        if (threadsSeen == 0) pthread_key_create(&exitHook, endThread);
        threadState = new ThreadState;
        threadState->id = ++threadsSeen;
        pthread_setspecific(exitHook, threadState);
    }
    return *threadState;
}

void requireDevice(CUdevice device) {
    if (device < 0 || static_cast<uint64_t>(device) >= settings.devices)
        refuse(CUDA_ERROR_INVALID_DEVICE);
}

Context &primaryContext(CUdevice device) {
    requireDevice(device);
    return primaryContexts[device];
}

Context &otherContext(CUdevice device) {
    Context &context = otherContexts[device];
    context.device = device;
    context.retains = 1;
    return context;
}

CUcontext handleOf(const Context &context) {
    return reinterpret_cast<CUcontext>(const_cast<Context *>(&context));
}

Context &contextOf(CUcontext handle) {
    for (Context &context : primaryContexts)
        if (handleOf(context) == handle) return alive(context);
    for (auto &[device, context] : otherContexts)
        if (handleOf(context) == handle) return context;
    violate(Rule::BadHandle, CUDA_ERROR_INVALID_CONTEXT, "the context is unknown");
}

Context &currentContext() {
    if (thisThread().contexts.empty())
        violate(Rule::NoContext, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    return alive(*thisThread().contexts.back());
}

Context &healthy(Context &context) {
    if (context.stickyError != CUDA_SUCCESS) refuse(context.stickyError);
    return context;
}

void refuseIfCurrentContextIsBroken() {
    if (!thisThread().contexts.empty()) healthy(*thisThread().contexts.back());
}

void breakContext(Context &context, CUresult code) {
    if (context.stickyError == CUDA_SUCCESS) context.stickyError = code;
    advance();
}

Clock workOnAllDevices() {
    Clock work;
    for (const Context &context : primaryContexts) merge(work, context.allWork);
    return work;
}

} // namespace fake

using namespace fake;

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    return call(__func__, Kind::Context, [&] {
        Context &context = primaryContext(device);
        required(handle) = handleOf(context);
        if (!context.legacyStream) {
            context.device = device;
            context.legacyStream = &newStream(context, CU_STREAM_DEFAULT);
        }
        ledger.retains[device] = ++context.retains;
    });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return call(__func__, Kind::Context, [&] {
        Context &context = alive(primaryContext(device));
        ledger.retains[device] = --context.retains;
        if (context.retains == 0) destroyContext(context);
    });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    return call(__func__, Kind::Context, [&] {
        required(active) = primaryContext(device).retains > 0;
        required(flags) = 0;
    });
}

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
    return call(__func__, Kind::Context, [&] {
        thisThread().contexts.push_back(&contextOf(handle));
        ++thisThread().pushes;
        ++ledger.pushedContexts;
    });
}

CUresult cuCtxPopCurrent_v2(CUcontext *handle) {
    return call(__func__, Kind::Context, [&] {
        if (thisThread().contexts.empty())
            violate(Rule::ContextStack, CUDA_ERROR_INVALID_CONTEXT, "the stack is empty");
        storeIfWanted(handle, handleOf(*popContext()));
    });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    return call(__func__, Kind::Context, [&] {
        std::vector<Context *> &stack = thisThread().contexts;
        if (handle && stack.empty())
            stack.push_back(&contextOf(handle));
        else if (handle)
            stack.back() = &contextOf(handle);
        else if (!stack.empty())
            popContext();
    });
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    return call(__func__, Kind::Context, [&] {
        const std::vector<Context *> &stack = thisThread().contexts;
        required(handle) = stack.empty() ? nullptr : handleOf(*stack.back());
    });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return call(__func__, Kind::Context, [&] {
        // Asking is a common way to learn that there is no context.
        if (thisThread().contexts.empty()) refuse(CUDA_ERROR_INVALID_CONTEXT);
        required(device) = currentContext().device;
    });
}

CUresult cuCtxSynchronize() {
    return call(__func__, Kind::Wait, [&] {
        Context &context = healthy(currentContext());
        forbidCapturesIn(context);
        unsafeDuringCapture();
        hostWait(context.allWork);
        healthy(context);
    });
}

CUresult cuCtxEnablePeerAccess(CUcontext peerHandle, unsigned flags) {
    return call(__func__, Kind::Context, [&] {
        requireFlags(flags, 0);
        Context &context = healthy(currentContext());
        CUdevice peer = contextOf(peerHandle).device;
        if (peer == context.device) refuse(CUDA_ERROR_INVALID_DEVICE);
        if (!settings.peerAccess) refuse(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        if (context.peers[peer]) refuse(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        context.peers[peer] = true;
    });
}

CUresult cuCtxDisablePeerAccess(CUcontext peerHandle) {
    return call(__func__, Kind::Context, [&] {
        Context &context = healthy(currentContext());
        CUdevice peer = contextOf(peerHandle).device;
        if (!context.peers[peer]) refuse(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
        context.peers[peer] = false;
    });
}

void fakeCudaRaiseStickyError(CUdevice device, CUresult code) {
    control(__func__, [&] { breakContext(alive(primaryContext(device)), code); });
}

uint64_t fakeCudaMarkContextStack() { return control(__func__, markOfThisStack); }

void fakeCudaCheckContextStack(uint64_t mark) {
    control(__func__, [&] {
        if (markOfThisStack() != mark) report(Rule::ContextStack, "the stack was left changed");
    });
}
