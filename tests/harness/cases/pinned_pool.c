/* memory=pinned_host with the pool. */
#include <sys/mman.h>

#include "graph.h"
#include "pending_read.h"
#include "threads.h"

#define PINNED "memory=pinned_host"
#define SIZE (5 * MiB)

static uint64_t pinnedBytes(void) {
    uint64_t bytes = statistic("pinned_reserved_bytes");
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().registeredBytes, bytes);
    return bytes;
}

static void *allocateWritten(size_t size, int byte, aclrtStream stream) {
    return memset(allocate(size, stream), byte, size);
}

TEST_WITH(blocks_are_host_memory_outside_the_devices_limit, .config = "limit=2MiB") {
    aclrtStream stream = attachedStream(PINNED ",budget=1MiB");
    void *block = allocateWritten(SIZE, 5, stream), *buffer = deviceBuffer(SIZE);
    aclrtPtrAttributes attributes;
    OK(aclrtPointerGetAttributes(block, &attributes));
    CHECK_EQ(attributes.location.type, ACL_MEM_LOCATION_TYPE_HOST);
    CHECK_EQ((uintptr_t)block % 4096, 0);
    CHECK_EQ(statistic("reserved_bytes") + statistic("live_bytes"), 0);
    CHECK_EQ(statistic("pinned_live_bytes"), SIZE);
    queueCopy(buffer, block, SIZE, stream);
    OK(aclallocFree(block, stream));
    CHECK_BYTES(buffer, SIZE, 5, stream);
    CHECK_EQ(pinnedBytes(), SIZE);
    CHECK_ALL_RETURNED();
    CHECK_EQ(pinnedBytes(), 0);
    CHECK_EQ(statistic("unpin_count"), 1);
    CHECK_EQ(statistic("pinned_peak_reserved_bytes"), SIZE);
    OK(aclallocResetPeaks(0));
    CHECK_EQ(statistic("pinned_peak_live_bytes"), 0);
}

TEST(sizes_are_exact_and_pinned_in_large_pieces) {
    enum { COUNT = 1000, ODD_SIZE = 132 * 1024 };
    aclrtStream stream = attachedStream(PINNED);
    for (int i = 0; i < COUNT; ++i) allocate(ODD_SIZE, stream);
    CHECK_LE(pinnedBytes(), COUNT * ODD_SIZE / 7 * 8);
    CHECK_LE(statistic("pin_count"), COUNT / 20);
}

/* The fake refuses a copy that crosses from one range into the next. */
TEST(a_workload_that_repeats_stops_pinning_and_each_block_can_be_copied) {
    aclrtStream stream = attachedStream(PINNED);
    void *buffer = deviceBuffer(8 * MiB);
    uint64_t pinnings = 0;
    for (int round = 0; round < 8; ++round) {
        uint64_t seed = 7;
        void *blocks[6] = {0};
        pinnings = statistic("pin_count");
        for (int step = 0; step < 30; ++step) {
            size_t at = randomBelow(&seed, COUNT_OF(blocks)), size = 1 + randomBelow(&seed, 8 * MiB);
            OK(aclallocFree(blocks[at], stream));
            finish(stream);
            blocks[at] = allocate(size, stream);
            if (round == 1) queueCopy(buffer, blocks[at], size, stream);
        }
        for (size_t i = 0; i < COUNT_OF(blocks); ++i) OK(aclallocFree(blocks[i], stream));
        finish(stream);
    }
    CHECK_EQ(statistic("pin_count"), pinnings);
}

static const char *const readers[] = {"own", "recorded", "named in the free", NULL};

TEST_WITH(the_cpu_gets_a_block_only_when_its_copies_have_ended, .variants = readers) {
    aclrtStream stream = attachedStream(PINNED), reader = *testVariant() == 'o' ? stream : newStream();
    void *block = allocateWritten(SIZE, OLD_BYTE, stream), *buffer = deviceBuffer(SIZE);
    Gate *gate = holdStream(reader);
    queueCopy(buffer, block, SIZE, reader);
    if (*testVariant() == 'r') OK(aclallocRecordStream(block, reader));
    OK(aclallocFree(block, *testVariant() == 'n' ? reader : stream));
    CHECK(!overlap(allocateWritten(SIZE, NEW_BYTE, stream), SIZE, block, SIZE));
    openGate(gate);
    CHECK_BYTES(buffer, SIZE, OLD_BYTE, reader);
    finish(stream);
    CHECK_EQ(allocate(SIZE, stream), block);
}

static const char *const unannounced[] = {"detect", NULL};

TEST_WITH(a_graph_keeps_the_blocks_that_it_copies, .only = ON_CUDA, .variants = unannounced) {
    aclrtStream stream = capturableStream(PINNED);
    void *older = allocateWritten(SIZE, 1, stream), *buffer = allocate(2 * SIZE, LEGACY_STREAM);
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void *newer = allocateWritten(SIZE, 1, stream);
    queueCopy(buffer, older, SIZE, stream);
    queueCopy((char *)buffer + SIZE, newer, SIZE, stream);
    OK(aclallocFree(older, stream));
    OK(aclallocFree(newer, stream));
    Graph graph = endCapture(stream, 1);
    trim(0);
    OK(aclallocFree(allocateWritten(SIZE, NEW_BYTE, stream), stream));
    replay(graph, stream);
    CHECK_BYTES(buffer, 2 * SIZE, 1, stream);
    destroyGraph(graph);
    trim(0);
    CHECK_EQ(pinnedBytes(), 0);
}

TEST(outgrown_ranges_make_way_for_longer_ones) {
    aclrtStream stream = attachedStream(PINNED);
    for (size_t size = SIZE; size <= 10 * SIZE; size += SIZE) {
        OK(aclallocFree(allocate(size, stream), stream));
        finish(stream);
    }
    if (runningOn(ON_GPU)) skipTest("an idle card may take too long to show that it is");
    CHECK_EQ(statistic("pinned_peak_reserved_bytes"), 10 * SIZE);
}

TEST_WITH(nothing_is_unpinned_while_another_stream_is_busy, .only = ON_CUDA) {
    aclrtStream stream = attachedStream(PINNED), unrelated = newStream();
    OK(aclallocFree(allocate(SIZE, stream), stream));
    finish(stream);
    Gate *gate = holdStream(unrelated);
    OK(aclallocFree(allocate(2 * SIZE, stream), stream));
    trim(0);
    CHECK_EQ(statistic("unpin_count"), 0);
    openGate(gate);
    while (statistic("pinned_reserved_bytes") > 0) sleepMilliseconds(1);
}

TEST_WITH(the_limit_holds_and_all_of_it_can_be_had, .config = "pinned_limit=15MiB") {
    aclrtStream stream = attachedStream(PINNED);
    void *blocks[3], *refused, *buffer = deviceBuffer(SIZE);
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) blocks[i] = allocateWritten(SIZE, OLD_BYTE, stream);
    FAILS(aclallocMalloc(&refused, 1, stream), ACL_ERROR_RT_MEMORY_ALLOCATION, "pinned_limit");
    CHECK_EQ(statistic("failed_count"), 1);
    holdStreamBriefly(stream);
    queueCopy(buffer, blocks[0], SIZE, stream);
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) OK(aclallocFree(blocks[i], stream));
    OK(aclallocFree(allocateWritten(3 * SIZE, NEW_BYTE, stream), stream));
    CHECK_BYTES(buffer, SIZE, OLD_BYTE, stream);
    CHECK_EQ(statistic("pinned_peak_reserved_bytes"), 3 * SIZE);
    OK(aclallocConfigure("pinned_limit=1MiB"));
    while (statistic("pinned_reserved_bytes") > 0) sleepMilliseconds(1);
    allocate(MiB, stream);
}

TEST(a_request_beyond_the_hosts_memory_is_refused) {
    aclrtStream stream = attachedStream(PINNED);
    void *refused;
    OK(aclallocFree(allocate(SIZE, stream), stream));
    FAILS(aclallocMalloc(&refused, (size_t)1 << 46, stream), ACL_ERROR_RT_MEMORY_ALLOCATION,
          "the host has only");
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE_MAX, stream));
    CHECK_EQ(pinnedBytes(), SIZE);
}

TEST_WITH(a_devices_shortage_unpins_nothing, .config = "limit=8MiB") {
    aclrtStream stream = attachedStream(PINNED), pooled = attachedStream(NULL);
    aclrtStream direct = attachedStream("allocator=direct");
    OK(aclallocFree(allocate(SIZE, stream), stream));
    OK(aclallocFree(allocate(8 * MiB, pooled), pooled));
    allocate(8 * MiB, direct);
    CHECK_EQ(pinnedBytes(), SIZE);
}

TEST_WITH(an_idle_range_goes_back_while_another_is_in_use, .config = "idle_release=20ms") {
    aclrtStream stream = attachedStream(PINNED);
    void *kept = allocate(KiB, stream);
    uint64_t least = pinnedBytes();
    OK(aclallocFree(allocate(20 * SIZE, stream), stream));
    while (statistic("pinned_reserved_bytes") > least) {
        OK(aclallocFree(allocate(KiB, stream), stream));
        sleepMilliseconds(2);
    }
    memset(kept, 1, KiB);
}

TEST_WITH(a_reset_keeps_the_bytes_and_the_next_block_is_pinned_again, .only = ON_FAKE) {
    useCudaDevice(0);
    void *block = allocateWritten(KiB, 7, attachedStream(PINNED));
    OK(CU(cuDevicePrimaryCtxReset_v2)(0));
    useCudaDevice(0);
    aclrtStream stream = attachedStream(PINNED);
    void *later = allocate(KiB, stream);
    CHECK(pinnedBytes() > 0 && statistic("pin_count") == 2);
    CHECK_HOST_BYTES(block, KiB, 7);
    OK(aclallocFree(block, stream));
    OK(aclallocFree(later, stream));
    OK(CU(cuDevicePrimaryCtxReset_v2)(0));
    trim(0);
    CHECK_EQ(pinnedBytes(), 0);
}

static char *inherited, *idleAtFork;

static void useWhatWasInherited(void) {
    CHECK_HOST_BYTES(inherited, SIZE + 1, 7);
    CHECK_NE(msync(idleAtFork, SIZE, MS_ASYNC), 0);
    OK(aclallocFreeOnOwnStream(inherited));
    if (!runningOn(ON_HOST)) return;
    useDevice(0);
    CHECK_EQ(pinnedBytes(), 0);
    allocateWritten(SIZE, 9, attachedStream(PINNED));
    CHECK_HOST_BYTES(inherited, SIZE + 1, 7);
}

TEST(a_forked_child_gets_the_live_blocks_and_no_copy_of_the_cache) {
    aclrtStream stream = attachedStream(PINNED);
    inherited = allocateWritten(SIZE + 1, 7, stream);
    idleAtFork = allocate(2 * SIZE, stream);
    OK(aclallocFree(idleAtFork, stream));
    finish(stream);
    inForkedChild(useWhatWasInherited);
    inherited = allocateWritten(2 * SIZE, 7, stream);
    CHECK_EQ(inherited, idleAtFork);
    idleAtFork = allocate(2 * SIZE, stream);
    OK(aclallocFree(idleAtFork, stream));
    finish(stream);
    inForkedChild(useWhatWasInherited);
}

TEST_WITH(debug_checks_find_an_overrun_and_spare_what_the_cpu_has_written, .config = "debug=on",
          .environment = "ACLALLOC_LOG=off") {
    aclrtStream stream = attachedStream(PINNED);
    Gate *gate = holdStream(stream);
    char *block = allocateWritten(KiB, 7, stream);
    openGate(gate);
    finish(stream);
    CHECK_HOST_BYTES(block, KiB, 7);
    block[KiB] = 0;
    uint64_t faults;
    OK(aclallocCheckBlocks(&faults));
    CHECK_EQ(faults, 1);
    OK(aclallocFree(block, stream));
}

static void uploadAndCheck(size_t number) {
    enum { MOST = 256 * 1024 };
    uint64_t seed = number;
    aclrtStream stream = attachedStream(PINNED);
    void *buffer = deviceBuffer(MOST);
    for (int step = 0; step < 100; ++step) {
        size_t size = 1 + randomBelow(&seed, MOST);
        int byte = (int)randomBelow(&seed, 256);
        void *block = allocateWritten(size, byte, stream);
        queueCopy(buffer, block, size, stream);
        OK(aclallocFree(block, stream));
        if (step % 4 == 0) CHECK_BYTES(buffer, size, byte, stream);
        if (step % 25 == 0) trim(0);
    }
}

TEST_WITH(threads_upload_and_trim_at_once, .config = "idle_release=1ms",
          .environment = "FAKE_CUDA_DELAY_US=100") {
    onThreads(4, uploadAndCheck);
}
