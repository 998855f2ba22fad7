/* allocator=direct: each block is one allocation from the driver. */
#include "capture.h"
#include "device.h"
#include "driver.h"
#include "gate.h"

#define DIRECT "allocator=direct"

TEST_WITH(each_block_is_one_driver_allocation, .only = ON_FAKE) {
    aclrtStream stream = attachedStream(DIRECT);
    void *blocks[3];
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) {
        blocks[i] = allocate(KiB, stream);
        CHECK_EQ(fakeLedger().allocations, i + 1);
    }
    CHECK_EQ(CU(fakeCudaCallCount)("cuMemAlloc"), COUNT_OF(blocks));
    OK(aclallocFree(blocks[1], stream));
    finishDevice();
    CHECK_EQ(fakeLedger().allocations, COUNT_OF(blocks) - 1);
}

static const char *const driversOwn[] = {DIRECT, DIRECT ",memory=pinned_host", "allocator=thread_local", NULL};

static uint64_t driverFrees(void) {
    return CU(fakeCudaCallCount)("cuMemFree") + CU(fakeCudaCallCount)("cuMemFreeHost");
}

/* The driver's free would wait for every stream. */
TEST_WITH(no_call_on_the_pool_finishes_a_free_of_the_drivers, .only = ON_FAKE, .variants = driversOwn) {
    aclrtStream stream = attachedStream(testVariant());
    void *block = allocate(2 * GRANULE, stream);
    Gate *gate = holdStream(stream);
    OK(aclallocFree(block, stream));
    openGate(gate);
    CHECK_EQ(CU(cuStreamSynchronize)(stream), CUDA_SUCCESS);

    allocate(MiB, attachedStream("tag=pooled"));
    allocate(MiB, attachedStream("memory=pinned_host"));
    OK(aclallocSleep(0, "pooled", ACLALLOC_SLEEP_KEEP | ACLALLOC_SLEEP_OWN_STREAMS));
    CHECK_EQ(driverFrees(), 0);
    allocate(2 * GRANULE, stream);
    CHECK_EQ(driverFrees(), 1);
}

TEST(it_counts_its_own_work_and_caches_nothing) {
    aclrtStream stream = attachedStream(DIRECT), pooled = attachedStream(NULL);
    OK(aclallocFree(allocate(MiB, pooled), pooled));
    trim(0);
    void *first = allocate(MiB, stream), *second = allocate(4 * MiB, stream);
    CHECK_EQ(statistic("direct_alloc_count"), 2);
    CHECK_EQ(statistic("direct_alloc_bytes"), 5 * MiB);
    CHECK_GE(statistic("direct_alloc_ns"), 1);
    CHECK_EQ(statistic("direct_free_ns"), 0);

    OK(aclallocFree(second, stream));
    finishDevice();
    CHECK_EQ(statistic("direct_free_count"), 1);
    CHECK_EQ(statistic("direct_free_bytes"), 4 * MiB);
    CHECK_GE(statistic("direct_free_ns"), 1);
    CHECK_EQ(statistic("direct_occupied_bytes"), MiB);
    CHECK_EQ(statistic("reserved_bytes"), MiB);
    OK(aclallocFree(first, stream));
}

TEST(it_logs_a_summary_when_it_ends) {
    aclrtStream stream = attachedStream(DIRECT);
    for (int i = 0; i < 3; ++i) OK(aclallocFree(allocate(4 * KiB, stream), stream));
    captureLog();
    OK(aclallocSetLogLevel(ACLALLOC_LOG_INFO));
    OK(aclallocDetach(stream));
    CHECK_CONTAINS(takeLog(), "12288");
}

TEST_WITH(pinned_blocks_are_host_memory_outside_the_limit, .config = "limit=2MiB") {
    aclrtStream stream = attachedStream(DIRECT ",memory=pinned_host");
    void *pinned = allocate(4 * MiB, stream), *buffer = deviceBuffer(4 * MiB);
    CHECK_EQ(statistic("reserved_bytes"), 0);
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().hostAllocations, 1);
    memset(pinned, 5, 4 * MiB);
    queueCopy(buffer, pinned, 4 * MiB, stream);
    OK(aclallocFree(pinned, stream));
    CHECK_BYTES(buffer, 4 * MiB, 5, stream);
    CHECK_ALL_RETURNED();
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().hostAllocations, 0);
}

TEST(a_failure_is_logged_unless_quiet) {
    const size_t tooLarge = (size_t)1 << 60;
    Registration loud = registrationOf(attachedStream(DIRECT));
    aclrtStream quietStream = attachedStream(DIRECT ",quiet=on");
    Registration quiet = registrationOf(quietStream);
    captureLog();
    CHECK_EQ(loud.alloc(loud.obj, tooLarge), NULL);
    const char *log = takeLog();
    CHECK_CONTAINS(log, "device 0");
    CHECK_CONTAINS(log, "1152921504606846976");

    void *block;
    CHECK_EQ(quiet.alloc(quiet.obj, tooLarge), NULL);
    OUT_OF_MEMORY(aclallocMalloc(&block, tooLarge, quietStream));
    CHECK_EQ(strlen(takeLog()), 0);
    CHECK_EQ(statistic("failed_count"), 3);
}

TEST_WITH(a_refusal_gives_the_drivers_reason, .only = ON_FAKE) {
    Registration with = registrationOf(attachedStream(DIRECT));
    captureLog();
    CU(fakeCudaFailCall)("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, true);
    CHECK_EQ(with.alloc(with.obj, 12345), NULL);
    const char *log = takeLog();
    CHECK_EQ(countLines(log), 1);
    CHECK_CONTAINS(log, "device 0");
    CHECK_CONTAINS(log, "12345");
    CHECK_CONTAINS(log, "CUDA error 2");
}

TEST_WITH(a_block_knows_its_allocator_address_and_size, FOR_EACH_ALLOCATOR) {
    Registration with = registrationOf(attachedStream(testVariant()));
    void *block = with.alloc(with.obj, 1001), *address;
    const char *name;
    int32_t device;
    size_t size;
    OK(aclallocGetBlockInfo(block, &name, &device, &address, &size));
    CHECK_EQ(strcmp(name, strchr(testVariant(), '=') + 1), 0);
    CHECK_EQ(device, 0);
    CHECK_EQ(address, with.getAddr(block));
    CHECK_EQ(size, 1001);
    with.free(with.obj, block);
    INVALID(aclallocGetBlockInfo(block, &name, &device, &address, &size), "block");
}
