#include "device.h"

#include "driver.h"
#include "threads.h"

const char *const builtInAllocators[] = {"allocator=pool", "allocator=direct",
                                         "allocator=thread_local", NULL};

static __thread enum { NO_DEVICE_YET, THROUGH_ACL, THROUGH_CUDA } route;

void useDevice(int32_t device) {
    OK(aclrtSetDevice(device));
    route = THROUGH_ACL;
}

void useCudaDevice(int device) {
    makeCudaContextCurrent(device);
    route = THROUGH_CUDA;
}

aclrtStream newStream(void) {
    if (route == NO_DEVICE_YET) useDevice(0);
    if (route == THROUGH_CUDA) {
        CUstream foreign;
        OK(CU(cuStreamCreate)(&foreign, CU_STREAM_NON_BLOCKING));
        return foreign;
    }
    aclrtStream stream = NULL;
    OK(aclrtCreateStream(&stream));
    CHECK(stream);
    return stream;
}

void finish(aclrtStream stream) {
    OK(route == THROUGH_CUDA ? CU(cuStreamSynchronize)(stream) : aclrtSynchronizeStream(stream));
}

void finishDevice(void) {
    OK(route == THROUGH_CUDA ? CU(cuCtxSynchronize)() : aclrtSynchronizeDevice());
}

aclrtStream attachedStream(const char *config) {
    aclrtStream stream = newStream();
    OK(aclallocAttach(stream, config));
    return stream;
}

void *allocate(size_t size, aclrtStream stream) {
    void *block = NULL;
    aclError code = aclallocMalloc(&block, size, stream);
    if (code != ACL_SUCCESS || !block) FAIL("aclallocMalloc of %zu bytes gave %d", size, code);
    return block;
}

void *deviceBuffer(size_t size) {
    void *buffer = NULL;
    OK(aclrtMalloc(&buffer, size, ACL_MEM_MALLOC_HUGE_FIRST));
    return buffer;
}

void *pinnedBuffer(size_t size) {
    void *buffer = NULL;
    if (route == THROUGH_CUDA)
        OK(CU(cuMemHostAlloc)(&buffer, size, CU_MEMHOSTALLOC_PORTABLE));
    else
        OK(aclrtMallocHost(&buffer, size));
    return memset(buffer, 0, size);
}

bool overlap(const void *first, size_t firstSize, const void *second, size_t secondSize) {
    uintptr_t a = (uintptr_t)first, b = (uintptr_t)second;
    return a < b + secondSize && b < a + firstSize;
}

void fill(void *block, size_t size, int byte, aclrtStream stream) {
    if (route == THROUGH_CUDA)
        OK(CU(cuMemsetD8Async)((uintptr_t)block, (unsigned char)byte, size, stream));
    else
        OK(aclrtMemsetAsync(block, size, byte, size, stream));
}

void queueCopy(void *to, const void *from, size_t size, aclrtStream stream) {
    if (route == THROUGH_CUDA)
        OK(CU(cuMemcpyAsync)((uintptr_t)to, (uintptr_t)from, size, stream));
    else
        OK(aclrtMemcpyAsync(to, size, from, size, ACL_MEMCPY_DEFAULT, stream));
}

void *allocateFilled(size_t size, int byte, aclrtStream stream) {
    void *block = allocate(size, stream);
    fill(block, size, byte, stream);
    return block;
}

void checkBytes(const char *at, const void *block, size_t size, int byte, aclrtStream stream) {
    void *copy = malloc(size);
    CHECK(copy);
    memset(copy, ~byte, size);
    queueCopy(copy, block, size, stream);
    finish(stream);
    checkHostBytes(at, copy, size, byte);
    free(copy);
}

void checkHostBytes(const char *at, const void *bytes, size_t size, int byte) {
    const unsigned char *found = bytes, expected = (unsigned char)byte;
    if (found[0] == expected && memcmp(found, found + 1, size - 1) == 0) return;
    size_t offset = 0;
    while (found[offset] == expected) ++offset;
    failAt(at, "byte %zu of %zu is %#x instead of %#x", offset, size, found[offset], expected);
}

uint64_t statisticOf(int32_t device, const char *name) {
    uint64_t value = UINT64_MAX;
    OK(aclallocGetStat(device, NULL, name, &value));
    return value;
}

uint64_t tagStatistic(const char *tag, const char *name) {
    uint64_t value = UINT64_MAX;
    OK(aclallocGetStat(0, tag, name, &value));
    return value;
}

uint64_t statistic(const char *name) { return statisticOf(0, name); }

size_t trim(size_t keepBytes) {
    size_t released = SIZE_MAX;
    OK(aclallocTrim(0, keepBytes, &released));
    return released;
}

void checkAllReturned(const char *at) {
    static const char *const names[] = {"live_bytes", "pending_bytes", "reserved_bytes"};
    trim(0);
    for (size_t i = 0; i < COUNT_OF(names); ++i) {
        unsigned long long bytes = statistic(names[i]);
        if (bytes != 0) failAt(at, "%s is %llu after a trim", names[i], bytes);
    }
    if (statistic("alloc_count") != statistic("free_count"))
        failAt(at, "alloc_count and free_count differ");
}

void checkAllUnpinned(const char *at) {
    enum { PATIENCE_MILLISECONDS = 10000 };
    for (unsigned waited = 0;; ++waited, sleepMilliseconds(1), trim(0)) {
        unsigned long long bytes = statistic("pinned_reserved_bytes");
        FakeCudaLedger ledger = fakeLedger();
        if (bytes + ledger.registeredBytes + ledger.events == 0) return;
        if (waited == PATIENCE_MILLISECONDS)
            failAt(at, "the pool counts %llu pinned bytes, and the driver %llu and %llu events", bytes,
                   (unsigned long long)ledger.registeredBytes, (unsigned long long)ledger.events);
    }
}

Registration registrationOf(aclrtStream stream) {
    Registration found;
    memset(&found, 0xEE, sizeof found);
    OK(aclrtAllocatorGetByStream(stream, &found.desc, &found.obj, &found.alloc, &found.free,
                                 &found.advise, &found.getAddr));
    return found;
}

bool isRegistered(aclrtStream stream) {
    aclrtAllocatorDesc desc;
    return aclrtAllocatorGetByStream(stream, &desc, NULL, NULL, NULL, NULL, NULL) == ACL_SUCCESS;
}

aclrtAllocatorDesc describe(Registration fields) {
    aclrtAllocatorDesc desc = aclrtAllocatorCreateDesc();
    CHECK(desc);
    if (fields.obj) OK(aclrtAllocatorSetObjToDesc(desc, fields.obj));
    if (fields.alloc) OK(aclrtAllocatorSetAllocFuncToDesc(desc, fields.alloc));
    if (fields.free) OK(aclrtAllocatorSetFreeFuncToDesc(desc, fields.free));
    if (fields.advise) OK(aclrtAllocatorSetAllocAdviseFuncToDesc(desc, fields.advise));
    if (fields.getAddr) OK(aclrtAllocatorSetGetAddrFromBlockFuncToDesc(desc, fields.getAddr));
    return desc;
}
