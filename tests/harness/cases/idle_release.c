/* idle_release while the program is busy. */
#include "driver.h"
#include "runtimes.h"
#include "threads.h"

#define LARGE (256 * MiB)

static void request(size_t size, aclrtStream stream) { OK(aclallocFree(allocate(size, stream), stream)); }

static const char *const checkers[] = {"same", "allocator=pool", "tag=other", NULL};

TEST_WITH(a_health_check_keeps_only_its_own_memory, .variants = checkers, .config = "idle_release=40ms") {
    aclrtStream stream = attachedStream(NULL);
    aclrtStream checker = strcmp(testVariant(), "same") == 0 ? stream : attachedStream(testVariant());
    void *weights = allocateFilled(4 * MiB, 1, stream);
    request(LARGE, stream);
    while (statistic("reserved_bytes") > LARGE / 8) {
        request(KiB, checker);
        request(4 * MiB, checker);
        sleepMilliseconds(1);
    }
    CHECK_BYTES(weights, 4 * MiB, 1, stream);
}

TEST_WITH(a_threads_idle_chunks_go_while_it_uses_one, .config = "idle_release=20ms") {
    aclrtStream stream = attachedStream("allocator=thread_local");
    void *blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) blocks[i] = allocate(GRANULE, stream);
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) OK(aclallocFree(blocks[i], stream));
    while (statistic("reserved_bytes") > 2 * GRANULE) {
        request(KiB, stream);
        sleepMilliseconds(1);
    }
}

static const char *const caches[] = {"", "vmm=off", "memory=pinned_host", NULL};

static uint64_t heldBytes(void) { return statistic("reserved_bytes") + statistic("pinned_reserved_bytes"); }

/* The first round is the longest, so that no delay can make a later one look like the workload's end. */
TEST_WITH(a_cycle_longer_than_the_interval_loses_its_memory_once, .variants = caches,
          .config = "idle_release=2ms") {
    aclrtStream stream = attachedStream(testVariant());
    request(16 * MiB, stream);
    while (heldBytes() > 0) sleepMilliseconds(1);
    sleepMilliseconds(200);
    for (int round = 0; round < 6; ++round) {
        request(16 * MiB, stream);
        sleepMilliseconds(20);
        CHECK_EQ(heldBytes(), 16 * MiB);
    }
    while (heldBytes() > 0) sleepMilliseconds(5);
}

TEST_WITH(floors_stay, .config = "idle_release=1ms,reserve=8MiB") {
    request(LARGE, attachedStream(NULL));
    while (statistic("reserved_bytes") > LARGE / 8) sleepMilliseconds(1);
    sleepMilliseconds(20);
    CHECK_GE(statistic("reserved_bytes"), 8 * MiB);
}

static const char *const keepers[] = {"idle_release=1ms", "headroom=100%", NULL};

TEST_WITH(what_a_runtime_keeps_for_a_live_graph_stays, .only = ON_CUDA, .variants = keepers) {
    startRuntime();
    aclrtStream side = runtimeStream();
    void *source = runtimeAllocate(4 * MiB, side), *target = runtimeAllocate(4 * MiB, side);
    fill(source, 4 * MiB, 7, side);
    finish(side);
    CUgraph captured;
    CUgraphExec executable;
    aclallocTorchBeginCapture(0, 1, 0, NULL);
    OK(CU(cuStreamBeginCapture_v2)(side, CU_STREAM_CAPTURE_MODE_GLOBAL));
    queueCopy(target, source, 4 * MiB, side);
    OK(CU(cuStreamEndCapture)(side, &captured));
    aclallocTorchEndCapture(0, 1, 0);
    OK(CU(cuGraphInstantiateWithFlags)(&executable, captured, 0));
    runtimeFree(source, side);

    aclrtStream other = attachedStream(NULL);
    OK(aclallocConfigure(testVariant()));
    request(LARGE, other);
    while (statistic("reserved_bytes") > LARGE / 8) request(KiB, other);
    OK(CU(cuGraphLaunch)(executable, side));
    CHECK_BYTES(target, 4 * MiB, 7, side);
}

static void runRandomWorkload(aclrtStream stream) {
    uint64_t seed = 3;
    void *blocks[16] = {0};
    for (int step = 0; step < 200; ++step) {
        size_t at = randomBelow(&seed, COUNT_OF(blocks));
        OK(aclallocFree(blocks[at], stream));
        blocks[at] = allocate(1 + randomBelow(&seed, 64 * MiB), stream);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) OK(aclallocFree(blocks[i], stream));
}

TEST_WITH(memory_that_is_in_use_is_left_where_it_is, .only = ON_FAKE, .config = "idle_release=1h") {
    aclrtStream stream = attachedStream(NULL);
    for (int round = 0; round < 5; ++round) runRandomWorkload(stream);
    uint64_t calls = statistic("driver_memory_calls") + CU(fakeCudaCallCount)("cuEventRecord");
    for (int round = 0; round < 3; ++round) {
        sleepMilliseconds(100);
        runRandomWorkload(stream);
    }
    CHECK_EQ(statistic("driver_memory_calls") + CU(fakeCudaCallCount)("cuEventRecord"), calls);
}

/* No look is likely to find the block live. */
TEST_WITH(a_block_that_is_only_ever_live_for_a_moment_keeps_its_memory, .config = "idle_release=300ms") {
    aclrtStream stream = attachedStream(NULL);
    request(16 * MiB, stream);
    uint64_t calls = statistic("driver_memory_calls");
    for (int round = 0; round < 100; ++round) {
        sleepMilliseconds(5);
        request(16 * MiB, stream);
    }
    CHECK_EQ(statistic("driver_memory_calls"), calls);
}
