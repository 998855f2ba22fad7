// Starting and ending the driver, and what it says about its devices.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>

#include "call.hpp"
#include "card.hpp"
#include "context.hpp"
#include "ledger.hpp"
#include "scheduler.hpp"
#include "settings.hpp"

namespace fake {
namespace {

// Exit handlers that were registered before cuInit run after this one, and find the driver gone.
void shutDown() {
    Locked locked;
    if (phase != Phase::Ready) return;
    currentFunction = "exit";
    if (settings.leakCheck && printLeaks() > 0) report(Rule::Leak, "objects are still held");
    phase = Phase::Exiting;
    advance();
}

void startUp() {
    phase = Phase::Ready;
    atexit(shutDown);
    pthread_atfork([] { driverMutex.lock(); }, [] { driverMutex.unlock(); },
                   [] {
                       phase = Phase::Forked;
                       driverMutex.unlock();
                   });
}

int attributeValue(CUdevice_attribute attribute) {
    constexpr int lastAttribute = 147;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 4;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return settings.integrated;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return settings.vmm;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return settings.vmm && settings.exportWorks;
    default:
        if (attribute < 1 || attribute > lastAttribute) refuse(CUDA_ERROR_INVALID_VALUE);
        return 0;
    }
}

} // namespace
} // namespace fake

using namespace fake;

CUresult cuInit(unsigned flags) {
    return call(__func__, Kind::Device, [&] {
        requireFlags(flags, 0);
        if (phase == Phase::Ready) return;
        if (settings.initResult != CUDA_SUCCESS) refuse(static_cast<CUresult>(settings.initResult));
        if (settings.devices == 0) refuse(CUDA_ERROR_NO_DEVICE);
        startUp();
    });
}

CUresult cuDriverGetVersion(int *version) {
    return call(__func__, Kind::Device,
                [&] { required(version) = static_cast<int>(settings.driverVersion); });
}

CUresult cuDeviceGetCount(int *count) {
    return call(__func__, Kind::Device,
                [&] { required(count) = static_cast<int>(settings.devices); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return call(__func__, Kind::Device, [&] {
        requireDevice(ordinal);
        required(device) = ordinal;
    });
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    return call(__func__, Kind::Device, [&] {
        requireDevice(device);
        if (capacity <= 0) refuse(CUDA_ERROR_INVALID_VALUE);
        snprintf(&required(name), capacity, "Fake CUDA device %d", device);
    });
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    return call(__func__, Kind::Device, [&] {
        requireDevice(device);
        memset(required(uuid).bytes, cardOf(device) + 1, sizeof uuid->bytes);
    });
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    return call(__func__, Kind::Device, [&] {
        requireDevice(device);
        required(bytes) = settings.capacity;
    });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return call(__func__, Kind::Device, [&] {
        requireDevice(device);
        required(value) = attributeValue(attribute);
    });
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    return call(__func__, Kind::Device, [&] {
        requireDevice(device);
        requireDevice(peer);
        required(can) = settings.peerAccess && device != peer;
    });
}
