// What NVIDIA's Python bindings, and so Numba, need of a driver beyond what the library does.
#include <atomic>
#include <dlfcn.h>
#include <string>

#include "fake_cuda.h"

namespace {

// The bindings insist on finding functions that they never call.
CUresult notSupported() { return CUDA_ERROR_NOT_SUPPORTED; }

// Numba's close() pops its context before it frees, which NVIDIA's driver forgives.
template <class Address, CUresult (*release)(Address)> CUresult inOwnersContext(Address address) {
    CUcontext owner = nullptr;
    cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)address);
    if (!owner) return release(address);
    cuCtxPushCurrent_v2(owner);
    CUresult result = release(address);
    cuCtxPopCurrent_v2(nullptr);
    return result;
}

std::atomic<CUcontext> retainedContexts[FAKE_CUDA_MAX_DEVICES];

CUresult retainAndRemember(CUcontext *context, CUdevice device) {
    CUresult result = cuDevicePrimaryCtxRetain(context, device);
    if (result == CUDA_SUCCESS) retainedContexts[device] = *context;
    return result;
}

// After close(), cuda.core makes its cached handle current with no new retain.
CUresult reviveAndSetCurrent(CUcontext context) {
    unsigned long long id;
    for (CUdevice device = 0; context && device < FAKE_CUDA_MAX_DEVICES; ++device)
        if (retainedContexts[device] == context &&
            cuCtxGetId(context, &id) == CUDA_ERROR_CONTEXT_IS_DESTROYED)
            cuDevicePrimaryCtxRetain(&context, device);
    return cuCtxSetCurrent(context);
}

// Only the bindings get these. The library looks its functions up by symbol, and stays under the rules.
void *lenientForm(const std::string &name) {
    if (name == "cuDevicePrimaryCtxRetain") return (void *)retainAndRemember;
    if (name == "cuCtxSetCurrent") return (void *)reviveAndSetCurrent;
    if (name == "cuMemFree") return (void *)inOwnersContext<CUdeviceptr, cuMemFree_v2>;
    if (name == "cuMemFreeHost") return (void *)inOwnersContext<void *, cuMemFreeHost>;
    if (name == "cuMemHostUnregister") return (void *)inOwnersContext<void *, cuMemHostUnregister>;
    return nullptr;
}

// The bindings ask for these in both forms, which differ in their arguments.
bool wantsFirstForm(const std::string &name, int cudaVersion) {
    return (name == "cuStreamGetCtx" && cudaVersion < 12050) ||
           (name == "cuGraphNodeGetDependencies" && cudaVersion < 12030);
}

} // namespace

extern "C" {

CUresult cuGetProcAddress_v2(const char *name, void **function, int cudaVersion, cuuint64_t,
                             int *status) {
    static void *const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    *function = wantsFirstForm(name, cudaVersion) ? dlsym(driver, name) : lenientForm(name);
    for (const char *version : {"_v4", "_v2", ""})
        if (!*function) *function = dlsym(driver, (std::string(name) + version).c_str());
    if (!*function) *function = reinterpret_cast<void *>(notSupported);
    if (status) *status = 0;
    return CUDA_SUCCESS;
}

} // extern "C"
