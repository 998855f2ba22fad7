/* Streams, blocks and bytes. Each function checks the calls that it makes. */
#ifndef HARNESS_DEVICE_H
#define HARNESS_DEVICE_H

#include "test.h"

#define LEGACY_STREAM ((aclrtStream)1)
#define GRANULE (2 * MiB)
#define BLOCK_ALIGNMENT 512
#define OUT_OF_MEMORY(call) FAILS(call, ACL_ERROR_RT_MEMORY_ALLOCATION, "memory")

/* Runs a test once for each built-in allocator, with its setting as testVariant(). */
#define FOR_EACH_ALLOCATOR .variants = builtInAllocators
extern const char *const builtInAllocators[];

/* A thread's new streams are on device 0 until it calls useDevice. */
void useDevice(int32_t device);

/* Makes this thread a CUDA program with no ACL context: the streams, pinned buffers, fills and
 * copies below then come straight from the driver, and the library has never seen those streams. */
void useCudaDevice(int device);

aclrtStream newStream(void);
aclrtStream attachedStream(const char *config);
void finish(aclrtStream stream);
void finishDevice(void);

void *allocate(size_t size, aclrtStream stream);
void *deviceBuffer(size_t size);
void *pinnedBuffer(size_t size);
bool overlap(const void *first, size_t firstSize, const void *second, size_t secondSize);

/* Both only queue their work. */
void fill(void *block, size_t size, int byte, aclrtStream stream);
void queueCopy(void *to, const void *from, size_t size, aclrtStream stream);

void *allocateFilled(size_t size, int byte, aclrtStream stream);

/* Reads device memory behind the work on `stream`, and expects `byte` everywhere. */
#define CHECK_BYTES(block, size, byte, stream) checkBytes(HERE, block, size, byte, stream)
#define CHECK_HOST_BYTES(bytes, size, byte) checkHostBytes(HERE, bytes, size, byte)
void checkBytes(const char *at, const void *block, size_t size, int byte, aclrtStream stream);
void checkHostBytes(const char *at, const void *bytes, size_t size, int byte);

uint64_t statisticOf(int32_t device, const char *name);

/* These are about device 0. `trim` returns the bytes released. */
uint64_t statistic(const char *name);
uint64_t tagStatistic(const char *tag, const char *name);
size_t trim(size_t keepBytes);

/* No block is live or pending, and after a trim no memory is held. */
#define CHECK_ALL_RETURNED() checkAllReturned(HERE)
void checkAllReturned(const char *at);

/* Likewise for pinned memory and the fake's events. A trim that finds work leaves the unpinning to a thread,
 * so this waits for it. */
#define CHECK_ALL_UNPINNED() checkAllUnpinned(HERE)
void checkAllUnpinned(const char *at);

/* What is registered on a stream, as a runtime sees it. */
typedef struct Registration {
    aclrtAllocatorDesc desc;
    aclrtAllocator obj;
    aclrtAllocatorAllocFunc alloc;
    aclrtAllocatorFreeFunc free;
    aclrtAllocatorAllocAdviseFunc advise;
    aclrtAllocatorGetAddrFromBlockFunc getAddr;
} Registration;

Registration registrationOf(aclrtStream stream);
bool isRegistered(aclrtStream stream);

/* A new descriptor with those fields of `fields` that are not NULL. */
aclrtAllocatorDesc describe(Registration fields);

#endif
