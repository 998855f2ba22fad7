/* What objects leave in the driver, also when it fails. */
#include "driver.h"
#include "object_scenes.h"

/* Everything that is made is released, whichever call fails. */
static void useEverything(void *pinned) {
    aclallocStream home = NULL, other = NULL;
    aclallocAllocator allocator = NULL;
    aclallocEvent event = NULL;
    aclallocBuffer from = NULL, to = NULL;
    bool worked = !aclallocStreamCreate(&home, 0) && !aclallocStreamCreate(&other, 0) &&
                  !aclallocStreamGetAllocator(home, &allocator) && !aclallocEventCreate(&event, 0) &&
                  !aclallocBufferCreate(&from, SIZE, allocator, 1) &&
                  !aclallocBufferCreate(&to, SIZE, allocator, 1) && !aclallocFill(from, OLD_BYTE, home) &&
                  !aclallocCopy(to, 0, from, 0, SIZE, other) && !aclallocCopyToHost(pinned, to, 0, SIZE, home) &&
                  !aclallocEventRecord(event, home) && !aclallocEventSynchronize(event);
    if (worked) CHECK_HOST_BYTES(pinned, SIZE, OLD_BYTE);
    OK(aclallocBufferRelease(from));
    OK(aclallocBufferRelease(to));
    OK(aclallocEventRelease(event));
    OK(aclallocAllocatorRelease(allocator));
    OK(aclallocStreamRelease(other));
    OK(aclallocStreamRelease(home));
}

TEST_WITH(any_failed_driver_call_leaves_the_order_intact, .only = ON_FAKE, .environment = "ACLALLOC_LOG=off") {
    useDevice(0);
    uint64_t nth = 0;
    do {
        void *pinned = pinnedBuffer(SIZE);
        CU(fakeCudaFailCall)(NULL, ++nth, CUDA_ERROR_UNKNOWN, false);
        useEverything(pinned);
    } while (CU(fakeCudaClearFailures)() > 0);
    CHECK_GE(nth, 30);
}

TEST_WITH(released_objects_leave_nothing_in_the_driver, .only = ON_FAKE) {
    useDevice(0);
    void *pinned = pinnedBuffer(SIZE);
    FakeCudaLedger before = fakeLedger();
    for (size_t round = 0; round < 5; ++round) useEverything(pinned);
    CHECK_ALL_RETURNED();
    /* The device keeps one stream for the work of all that were released while busy. */
    CHECK_LE(fakeLedger().streams, before.streams + 1);
    CHECK_EQ(fakeLedger().events, before.events);
}
