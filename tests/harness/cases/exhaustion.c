/* Requests that fit must not fail, however the free bytes are spread over streams. */
#include "graph.h"
#include "pending_read.h"

static const char *const streamKinds[] = {"attached", "unattached", "segments", NULL};

static aclrtStream streamOfTheKind(void) {
    if (testVariant() == streamKinds[2]) OK(aclallocConfigure("vmm=off"));
    return testVariant() == streamKinds[0] ? attachedStream(NULL) : newStream();
}

TEST_WITH(results_of_short_lived_streams_share_pages, .variants = streamKinds, .config = "limit=8MiB") {
    aclrtStream reader = streamOfTheKind();
    void *results[100];
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        aclrtStream stream = streamOfTheKind();
        results[i] = allocateFilled(64 * KiB, (int)i, stream);
        finish(stream);
        OK(aclrtDestroyStream(stream));
    }
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        CHECK_BYTES(results[i], 64 * KiB, (int)i, reader);
        OK(aclallocFree(results[i], reader));
    }
    OK(aclallocFree(allocateFilled(8 * MiB, NEW_BYTE, reader), reader));
    CHECK_ALL_RETURNED();
}

TEST_WITH(another_stream_gets_the_gaps_between_survivors, .variants = streamKinds, .config = "limit=4MiB") {
    enum { SIZE = 256 * KiB, COUNT = 16 };
    aclrtStream stream = streamOfTheKind(), other = streamOfTheKind();
    void *blocks[COUNT], *refused;
    for (size_t i = 0; i < COUNT; i++) blocks[i] = allocateFilled(SIZE, (int)i, stream);
    PendingRead read = holdRead(blocks[0], SIZE, stream, holdStreamBriefly);
    for (size_t i = 0; i < COUNT; i += 2) OK(aclallocFree(blocks[i], stream));
    for (size_t i = 0; i < COUNT; i += 2) blocks[i] = allocateAndOverwrite(SIZE, other);
    OUT_OF_MEMORY(aclallocMalloc(&refused, 1, other));
    CHECK_READ_OLD_BYTES(read);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_BYTES(blocks[i], SIZE, i % 2 ? (int)i : NEW_BYTE, other);
        OK(aclallocFree(blocks[i], i % 2 ? stream : other));
    }
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_small_block_fits_behind_another_streams_large_one, .config = "limit=4MiB") {
    aclrtStream stream = attachedStream("tag=a"), other = attachedStream("tag=a");
    void *large = allocateFilled(3 * MiB, OLD_BYTE, stream), *small = allocateFilled(MiB, NEW_BYTE, other);
    OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
    OK(aclallocWake(0, "a"));
    CHECK_BYTES(large, 3 * MiB, OLD_BYTE, stream);
    OK(aclallocFree(large, stream));
    trim(0);
    CHECK_BYTES(small, MiB, NEW_BYTE, other);
}

TEST_WITH(ever_smaller_requests_use_up_the_device, .only = ON_FAKE,
          .environment = "FAKE_CUDA_CAPACITY=64MiB ACLALLOC_LOG=off") {
    aclrtStream streams[] = {attachedStream(NULL), attachedStream(NULL), newStream()};
    void *block;
    size_t turn = 0;
    for (size_t units = 123457; units > 0; units /= 2)
        while (aclallocMalloc(&block, units * BLOCK_ALIGNMENT, streams[turn++ % 3]) == ACL_SUCCESS) continue;
    CHECK_EQ(statistic("live_bytes"), 64 * MiB);
}

TEST_WITH(a_failed_request_spends_no_budget, FOR_EACH_ALLOCATOR, .only = ON_FAKE) {
    aclrtStream stream = attachedStream(testVariant());
    void *refused;
    OK(aclallocConfigureTag("a", "budget=8MiB"));
    OK(aclallocPushTag("a"));
    CU(fakeCudaFailCall)("memory", 1, CUDA_ERROR_UNKNOWN, 1);
    CHECK_NE(aclallocMalloc(&refused, 4 * MiB, stream), ACL_SUCCESS);
    CU(fakeCudaClearFailures)();
    allocate(8 * MiB, stream);
}

/* Only whole pages are lent as a rule, which leaves the ends of this gap with its first stream. */
TEST_WITH(another_stream_gets_a_gap_that_holds_a_whole_page, .variants = streamKinds, .config = "limit=6MiB") {
    enum { SIDE = 1536 * KiB, GAP = 3 * MiB };
    aclrtStream stream = streamOfTheKind(), other = streamOfTheKind();
    OK(aclallocFree(allocate(6 * MiB, stream), stream));
    void *before = allocateFilled(SIDE, 1, stream), *gap = allocateFilled(GAP, OLD_BYTE, stream);
    void *after = allocateFilled(SIDE, 2, stream);
    PendingRead read = holdRead(gap, GAP, stream, holdStreamBriefly);
    OK(aclallocFree(gap, stream));
    gap = allocateAndOverwrite(GAP, other);
    CHECK_READ_OLD_BYTES(read);
    CHECK_BYTES(before, SIDE, 1, stream);
    CHECK_BYTES(gap, GAP, NEW_BYTE, other);
    CHECK_BYTES(after, SIDE, 2, stream);
    OK(aclallocFree(before, stream));
    OK(aclallocFree(gap, other));
    OK(aclallocFree(after, stream));
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_block_starts_in_another_streams_last_page, .config = "limit=6MiB") {
    aclrtStream stream = attachedStream(NULL), other = attachedStream(NULL);
    void *first = allocateFilled(3 * MiB, OLD_BYTE, stream), *second = allocateFilled(3 * MiB, NEW_BYTE, other);
    CHECK_BYTES(first, 3 * MiB, OLD_BYTE, stream);
    CHECK_BYTES(second, 3 * MiB, NEW_BYTE, other);
    OK(aclallocFree(first, stream));
    OK(aclallocFree(second, other));
    CHECK_ALL_RETURNED();
}

/* The warm path compares only a few gaps of nearly one size, the last freed first. */
TEST_WITH(the_only_gap_that_fits_is_found_among_many_that_nearly_do, .variants = streamKinds,
          .config = "limit=2MiB", .environment = "ACLALLOC_LOG=off") {
    enum { SIZE = 64 * KiB, COUNT = 20 };
    aclrtStream stream = streamOfTheKind();
    void *gaps[COUNT], *block;
    for (size_t i = 0; i < COUNT; i++) {
        allocate(SIZE / 4, stream);
        gaps[i] = allocate(i == 0 ? SIZE + BLOCK_ALIGNMENT : SIZE, stream);
    }
    while (aclallocMalloc(&block, SIZE / 4, stream) == ACL_SUCCESS) continue;
    for (size_t i = 0; i < COUNT; i++) OK(aclallocFree(gaps[i], stream));
    CHECK_EQ(allocate(SIZE + BLOCK_ALIGNMENT, stream), gaps[0]);
    OUT_OF_MEMORY(aclallocMalloc(&block, SIZE + BLOCK_ALIGNMENT, stream));
}

/* The pool gets 32 MiB of addresses. A view of the gap and 18 new MiB would save a page, and need 22 more. */
TEST_WITH(the_pool_grows_when_a_view_finds_no_addresses, .only = ON_FAKE,
          .environment = "FAKE_CUDA_MAX_RESERVATION=48MiB") {
    aclrtStream stream = attachedStream(NULL);
    void *before = allocateFilled(3 * MiB, 1, stream), *gap = allocate(2 * MiB, stream);
    void *after = allocateFilled(3 * MiB, 2, stream);
    OK(aclallocFree(gap, stream));
    void *block = allocateFilled(20 * MiB, NEW_BYTE, stream);
    CHECK_EQ(statistic("reserved_bytes"), 28 * MiB);
    CHECK_EQ(fakeLedger().physicalBytes[0], 28 * MiB);
    CHECK_BYTES(before, 3 * MiB, 1, stream);
    CHECK_BYTES(after, 3 * MiB, 2, stream);
    CHECK_BYTES(block, 20 * MiB, NEW_BYTE, stream);
}

/* Fills the only page but for a gap, which `stream` has yet to read. */
static PendingRead leaveBusyGap(aclrtStream stream) {
    allocate(MiB, stream);
    void *gap = allocate(MiB / 2, stream);
    allocate(MiB / 2, stream);
    PendingRead read = holdRead(gap, MiB / 2, stream, holdStreamBriefly);
    OK(aclallocFree(gap, stream));
    return read;
}

/* Neither the CPU nor a capture can be put behind an event, so the call itself has to wait. */
TEST_WITH(the_cpu_waits_for_a_gap_in_a_streams_page, .only = ON_HOST, .config = "limit=2MiB") {
    PendingRead read = leaveBusyGap(attachedStream(NULL));
    memset(allocate(MiB / 2, aclallocGetCpuStream()), NEW_BYTE, MiB / 2);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_capture_waits_for_a_gap_in_another_streams_page, FOR_EACH_CAPTURE, .config = "limit=2MiB") {
    aclrtStream stream = capturableStream("");
    PendingRead read = leaveBusyGap(capturableStream(""));
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    allocateFilled(MiB / 2, NEW_BYTE, stream);
    replay(endCapture(stream, 1), stream);
    finish(stream);
    CHECK_READ_OLD_BYTES(read);
}
