// The few calls of the CUDA runtime that PyTorch needs for tensors, copies, streams and graphs,
// on top of the fake driver. NVIDIA's own runtime starts only on NVIDIA's driver. No kernel runs.
//
// The two interfaces share their handles, flags and error numbers, so most calls only pass through.
#include <cstring>
#include <utility>

#include "cuda_api.h"

namespace {

constexpr int RUNTIME_VERSION = 13020;
thread_local int currentDevice = 0;

CUresult primaryContext(CUcontext *context, int device) {
    if (CUresult result = cuInit(0)) return result;
    return cuDevicePrimaryCtxRetain(context, device);
}

CUresult makeCurrent(int device) {
    CUcontext context;
    if (CUresult result = primaryContext(&context, device)) return result;
    currentDevice = device;
    return cuCtxSetCurrent(context);
}

template <class Function, class... Arguments>
CUresult inContext(Function function, Arguments... arguments) {
    unsigned long long id;
    if (CUresult result = cuInit(0)) return result;
    // The runtime starts the context on first use, and again after a reset.
    bool isUsable = cuCtxGetId(nullptr, &id) == CUDA_SUCCESS;
    if (CUresult result = isUsable ? CUDA_SUCCESS : makeCurrent(currentDevice)) return result;
    return function(arguments...);
}

struct Pointer {
    CUcontext context = nullptr;
    int type = 0, device = 0;

    explicit Pointer(CUdeviceptr address) {
        CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_CONTEXT,
                                       CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
        void *values[] = {&context, &type, &device};
        inContext(cuPointerGetAttributes, 3, names, values, address);
    }
    bool isOnDevice() const { return type == CU_MEMORYTYPE_DEVICE; }
    bool isMapped() const { return isOnDevice() && !context; }
};

bool isClosedToCurrentDevice(CUdeviceptr address) {
    const CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, currentDevice};
    unsigned long long rights = 0;
    return Pointer(address).isMapped() && cuMemGetAccess(&rights, &here, address) == CUDA_SUCCESS &&
           rights == CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

// A plain copy between devices falls back on the host only for cudaMalloc's memory. PyTorch's
// CUDACachingAllocator.h says so, above memcpyAsync.
bool needsPeerCall(CUdeviceptr to, CUdeviceptr from) {
    const Pointer target(to), source(from);
    if (!target.isOnDevice() || !source.isOnDevice() || target.device == source.device) return false;
    int arePeers = 0;
    cuDeviceCanAccessPeer(&arePeers, source.device, target.device);
    if (!arePeers) return target.isMapped() || source.isMapped();
    return isClosedToCurrentDevice(to) || isClosedToCurrentDevice(from);
}

} // namespace

#define FORWARD(name, driverName, parameters, ...)                                                 \
    CUresult name parameters { return inContext(driverName, ##__VA_ARGS__); }

extern "C" {

CUresult cudaGetLastError() { return CUDA_SUCCESS; }
CUresult cudaPeekAtLastError() { return CUDA_SUCCESS; }
CUresult cudaSetDevice(int device) { return makeCurrent(device); }
CUresult cudaGetDevice(int *device) { return *device = currentDevice, CUDA_SUCCESS; }
CUresult cudaDriverGetVersion(int *version) { return *version = RUNTIME_VERSION, CUDA_SUCCESS; }

CUresult cudaDeviceReset() {
    if (CUresult result = cuInit(0)) return result;
    return cuDevicePrimaryCtxReset_v2(currentDevice);
}

CUresult cudaGetDeviceCount(int *count) {
    if (CUresult result = cuInit(0)) return result;
    return cuDeviceGetCount(count);
}

// PyTorch's headers describe the structure, but only a toolkit's compile. These are CUDA 13's offsets.
CUresult cudaGetDeviceProperties(char *properties, int device) {
    constexpr size_t TOTAL_MEMORY = 288, MAJOR = 360, KNOWN = 1000;
    const int major = 8;
    size_t total;
    std::memset(properties, 0, KNOWN);
    if (CUresult result = cuDeviceTotalMem_v2(&total, device)) return result;
    std::memcpy(properties + TOTAL_MEMORY, &total, sizeof total);
    std::memcpy(properties + MAJOR, &major, sizeof major);
    return cuDeviceGetName(properties, 256, device);
}

// PyTorch fills in its random number generator's state at each capture.
CUresult cudaLaunchKernel() { return CUDA_SUCCESS; }

// The fake's graphs have no nodes to list, and PyTorch asks only in order to warn of an empty one.
CUresult cudaGraphGetNodes(CUgraph, void *, size_t *count) { return *count = 1, CUDA_SUCCESS; }

CUresult cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                          unsigned long long flags, int *status) {
    CUresult cuGetProcAddress_v2(const char *, void **, int, cuuint64_t, int *);
    return cuGetProcAddress_v2(name, function, static_cast<int>(version), flags, status);
}

CUresult cudaStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                  CUgraph *graph, const CUgraphNode **dependencies,
                                  const CUgraphEdgeData **edges, size_t *count) {
    return inContext(cuStreamGetCaptureInfo_v3, stream, status, id, graph, dependencies, edges,
                     count);
}

CUresult cudaMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, int kind, CUstream stream) {
    enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST };
    if (kind == HOST_TO_DEVICE)
        return inContext(cuMemcpyHtoDAsync_v2, to, reinterpret_cast<void *>(from), size, stream);
    if (kind == DEVICE_TO_HOST)
        return inContext(cuMemcpyDtoHAsync_v2, reinterpret_cast<void *>(to), from, size, stream);
    if (needsPeerCall(to, from)) return CUDA_ERROR_INVALID_VALUE;
    return inContext(cuMemcpyAsync, to, from, size, stream);
}

CUresult cudaMemcpyPeerAsync(CUdeviceptr to, int toDevice, CUdeviceptr from, int fromDevice,
                             size_t size, CUstream stream) {
    CUcontext toContext, fromContext;
    if (CUresult result = primaryContext(&toContext, toDevice)) return result;
    if (CUresult result = primaryContext(&fromContext, fromDevice)) return result;
    return inContext(cuMemcpyPeerAsync, to, toContext, from, fromContext, size, stream);
}

CUresult cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    if (CUresult result = cuInit(0)) return result;
    return cuDeviceCanAccessPeer(can, device, peer);
}

CUresult cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    CUcontext context;
    if (CUresult result = primaryContext(&context, peer)) return result;
    return inContext(cuCtxEnablePeerAccess, context, flags);
}

// PyTorch reads only the first two fields.
CUresult cudaPointerGetAttributes(int *typeAndDevice, CUdeviceptr address) {
    const Pointer pointer(address);
    typeAndDevice[0] = pointer.type;
    typeAndDevice[1] = pointer.device;
    return CUDA_SUCCESS;
}

// The fake orders no work between processes, so an event's work has ended before it travels.
CUresult cudaIpcGetEventHandle(CUipcMemHandle *handle, CUevent event) {
    return *handle = {}, inContext(cuEventSynchronize, event);
}

CUresult cudaIpcOpenEventHandle(CUevent *event, CUipcMemHandle) {
    return inContext(cuEventCreate, event, 0U);
}

FORWARD(cudaIpcGetMemHandle, cuIpcGetMemHandle, (CUipcMemHandle * handle, CUdeviceptr address),
        handle, address)
FORWARD(cudaIpcOpenMemHandle, cuIpcOpenMemHandle_v2,
        (CUdeviceptr * address, CUipcMemHandle handle, unsigned flags), address, handle, flags)
FORWARD(cudaIpcCloseMemHandle, cuIpcCloseMemHandle, (CUdeviceptr address), address)
FORWARD(cudaDeviceSynchronize, cuCtxSynchronize, ())
FORWARD(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange, (int *least, int *greatest),
        least, greatest)
FORWARD(cudaMemGetInfo, cuMemGetInfo_v2, (size_t * free, size_t *total), free, total)
FORWARD(cudaMalloc, cuMemAlloc_v2, (CUdeviceptr * address, size_t size), address, size)
FORWARD(cudaFree, cuMemFree_v2, (CUdeviceptr address), address)
FORWARD(cudaHostAlloc, cuMemHostAlloc, (void **pointer, size_t size, unsigned flags), pointer, size,
        flags)
FORWARD(cudaFreeHost, cuMemFreeHost, (void *pointer), pointer)
FORWARD(cudaHostRegister, cuMemHostRegister_v2, (void *pointer, size_t size, unsigned flags),
        pointer, size, flags)
FORWARD(cudaHostUnregister, cuMemHostUnregister, (void *pointer), pointer)
FORWARD(cudaMemcpy, cuMemcpy, (CUdeviceptr to, CUdeviceptr from, size_t size, int), to, from, size)
FORWARD(cudaMemsetAsync, cuMemsetD8Async, (CUdeviceptr to, int byte, size_t size, CUstream stream),
        to, static_cast<unsigned char>(byte), size, stream)
FORWARD(cudaStreamCreateWithPriority, cuStreamCreateWithPriority,
        (CUstream * stream, unsigned flags, int priority), stream, flags, priority)
FORWARD(cudaStreamQuery, cuStreamQuery, (CUstream stream), stream)
FORWARD(cudaStreamSynchronize, cuStreamSynchronize, (CUstream stream), stream)
FORWARD(cudaStreamWaitEvent, cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
        stream, event, flags)
FORWARD(cudaEventCreateWithFlags, cuEventCreate, (CUevent * event, unsigned flags), event, flags)
FORWARD(cudaEventRecord, cuEventRecord, (CUevent event, CUstream stream), event, stream)
FORWARD(cudaEventRecordWithFlags, cuEventRecordWithFlags,
        (CUevent event, CUstream stream, unsigned flags), event, stream, flags)
FORWARD(cudaEventQuery, cuEventQuery, (CUevent event), event)
FORWARD(cudaEventSynchronize, cuEventSynchronize, (CUevent event), event)
FORWARD(cudaEventDestroy, cuEventDestroy_v2, (CUevent event), event)
FORWARD(cudaStreamBeginCapture, cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode),
        stream, mode)
FORWARD(cudaStreamEndCapture, cuStreamEndCapture, (CUstream stream, CUgraph *graph), stream, graph)
FORWARD(cudaStreamIsCapturing, cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status),
        stream, status)
FORWARD(cudaThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode,
        (CUstreamCaptureMode * mode), mode)
FORWARD(cudaGraphInstantiateWithFlags, cuGraphInstantiateWithFlags,
        (CUgraphExec * executable, CUgraph graph, unsigned long long), executable, graph, 0ULL)
FORWARD(cudaGraphInstantiate, cuGraphInstantiateWithFlags,
        (CUgraphExec * executable, CUgraph graph, unsigned long long), executable, graph, 0ULL)
FORWARD(cudaGraphNodeGetDependencies, cuGraphNodeGetDependencies_v2,
        (CUgraphNode node, CUgraphNode *earlier, CUgraphEdgeData *edges, size_t *count), node,
        earlier, edges, count)
FORWARD(cudaGraphLaunch, cuGraphLaunch, (CUgraphExec executable, CUstream stream), executable, stream)
FORWARD(cudaGraphDestroy, cuGraphDestroy, (CUgraph graph), graph)
FORWARD(cudaGraphExecDestroy, cuGraphExecDestroy, (CUgraphExec executable), executable)

} // extern "C"
