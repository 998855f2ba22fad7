// Primary contexts, and each thread's stack of them.
#pragma once

#include <bitset>
#include <vector>

#include "fake_cuda.h"
#include "order.hpp"

namespace fake {

struct Context {
    CUdevice device = 0;
    uint64_t retains = 0; // it is destroyed while this is 0
    CUresult stickyError = CUDA_SUCCESS;
    std::bitset<FAKE_CUDA_MAX_DEVICES> peers;
    Stream *legacyStream = nullptr;
    std::map<uint64_t, Stream *> perThreadStreams;
    Clock allWork;
    Clock blockingWork; // what the legacy stream waits for
};

struct ThreadState {
    uint64_t id = 0;
    std::vector<Context *> contexts;
    uint64_t pushes = 0; // not popped yet
    CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

ThreadState &thisThread();

void requireDevice(CUdevice device);
Context &primaryContext(CUdevice device);
// Stands for all of a device's other contexts. It can be made current and asked for its device.
Context &otherContext(CUdevice device);
Context &contextOf(CUcontext handle);
CUcontext handleOf(const Context &context);

// The top of this thread's stack, which must be there and not destroyed.
Context &currentContext();

// Returns the context, or fails the call with its sticky error.
Context &healthy(Context &context);

// For calls that need no context, but fail with the sticky error of a current one.
void refuseIfCurrentContextIsBroken();

void breakContext(Context &context, CUresult code);
Clock workOnAllDevices();

} // namespace fake
