/* The order of work on a buffer, and of its reuse. */
#include "capture.h"
#include "driver.h"
#include "object_scenes.h"
#include "threads.h"

TEST_WITH(a_buffer_released_under_another_streams_read_is_not_reused, FOR_EACH_ALLOCATOR) {
    aclallocAllocator allocator;
    OK(aclallocAllocatorCreate(&allocator, 0, testVariant()));
    aclallocStream reader = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocator, SIZE);
    PendingRead read = holdReadOf(buffer, reader);
    OK(aclallocBufferRelease(buffer));
    aclallocBuffer next = bufferFrom(allocator, SIZE);
    aclallocStream writer = streamObject(0);
    OK(aclallocFill(next, NEW_BYTE, writer));
    OK(aclallocStreamSynchronize(writer));
    finishRead(read, reader);
    OK(aclallocBufferRelease(next));
    CHECK_ALL_RETURNED();
}

TEST(a_block_reused_on_its_stream_is_written_elsewhere_only_after_the_old_read) {
    aclallocStream home = streamObject(0), writer = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocatorOf(home), SIZE);
    void *address = addressOf(buffer);
    PendingRead read = holdReadOf(buffer, home);
    OK(aclallocBufferRelease(buffer));
    aclallocBuffer reused = bufferFrom(allocatorOf(home), SIZE);
    CHECK_EQ(addressOf(reused), address);
    OK(aclallocFill(reused, NEW_BYTE, writer));
    CHECK(isHeldUp(writer));
    finishRead(read, home);
    CHECK_BUFFER(reused, NEW_BYTE, writer);
}

TEST(a_buffer_outlives_the_stream_that_reads_it) {
    aclallocAllocator allocator = allocatorOf(streamObject(0));
    aclallocStream reader = streamObject(0), watcher = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocator, SIZE);
    PendingRead read = holdReadOf(buffer, reader);
    OK(aclallocStreamWaitEvent(watcher, eventBehind(reader)));
    OK(aclallocStreamRelease(reader));
    OK(aclallocBufferRelease(buffer));
    overwriteNextBlocks(allocator);
    finishRead(read, watcher);
    CHECK_ALL_RETURNED();
}

static const char *const whoseAllocator[] = {"own", "foreign", NULL};

TEST_WITH(a_foreign_reader_may_be_destroyed_before_the_buffer, .variants = whoseAllocator) {
    aclrtStream native = foreignStream(), homeNative = foreignStream();
    aclallocStream reader = wrapped(native), watcher = streamObject(0);
    aclallocStream home = strcmp(testVariant(), "own") == 0 ? streamObject(0) : wrapped(homeNative);
    aclallocAllocator allocator = allocatorOf(home);
    aclallocBuffer buffer = bufferFrom(allocator, SIZE);
    PendingRead read = holdReadOf(buffer, reader);
    OK(aclallocStreamWaitEvent(watcher, eventBehind(reader)));
    OK(aclallocStreamRelease(reader));
    destroyForeign(native);
    OK(aclallocBufferRelease(buffer));

    aclallocBuffer next = bufferFrom(allocator, SIZE);
    OK(aclallocFill(next, NEW_BYTE, home));
    sleepMilliseconds(20);
    OK(aclallocBufferRelease(next));
    OK(aclallocAllocatorRelease(allocator));
    OK(aclallocStreamRelease(home));
    destroyForeign(homeNative);
    finishRead(read, watcher);
    CHECK_ALL_RETURNED();
}

static const char *const whoCaptures[] = {"home", "reader", NULL};

TEST_WITH(a_buffer_may_be_released_during_a_capture, .only = ON_CUDA, .variants = whoCaptures) {
    aclallocStream home = streamObject(0), reader = streamObject(0);
    aclrtStream captured = nativeOf(strcmp(testVariant(), "home") == 0 ? home : reader);
    aclallocBuffer buffer = bufferFrom(allocatorOf(home), SIZE);
    PendingRead read = holdReadOf(buffer, reader);
    CUgraph graph;
    captureLog();
    OK(CU(cuStreamBeginCapture_v2)(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(aclallocBufferRelease(buffer));
    OK(CU(cuStreamEndCapture)(captured, &graph));
    overwriteNextBlocks(allocatorOf(home));
    finishRead(read, reader);
    OK(CU(cuGraphDestroy)(graph));
    if (runningOn(ON_FAKE)) CU(fakeCudaFinishAll)();
    trim(0);
    CHECK_EQ(statistic("live_bytes"), 0);
    CHECK_EQ(countLines(takeLog()), 0);
}

TEST_WITH(an_allocation_at_the_limit_waits_for_a_released_buffer, .config = "limit=8MiB") {
    aclallocAllocator allocator = allocatorOf(streamObject(0));
    aclallocStream reader = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocator, 6 * MiB);
    Gate *gate = holdStreamBriefly(nativeOf(reader));
    OK(aclallocFill(buffer, 1, reader));
    OK(aclallocStreamRelease(reader));
    OK(aclallocBufferRelease(buffer));
    bufferFrom(allocator, 6 * MiB);
    CHECK(gateIsOpen(gate));
    OUT_OF_MEMORY(aclallocBufferCreate(&buffer, 6 * MiB, allocator, 1));
}

TEST(conflicting_work_is_ordered_and_other_work_is_not) {
    aclallocStream held = streamObject(0), other = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocatorOf(other), 2 * SIZE), read, unread;
    OK(aclallocBufferSlice(&read, buffer, 0, SIZE));
    OK(aclallocBufferSlice(&unread, buffer, SIZE, SIZE));
    PendingRead pending = holdReadOf(read, held);

    CHECK_BUFFER(read, OLD_BYTE, other);
    OK(aclallocFill(unread, NEW_BYTE, other));
    OK(aclallocBufferSynchronize(unread));
    OK(aclallocFill(buffer, NEW_BYTE, other));
    CHECK(isHeldUp(other));
    finishRead(pending, held);
    CHECK_BUFFER(buffer, NEW_BYTE, held);
}

TEST(every_one_of_many_pending_writes_comes_before_a_read) {
    enum { PIECES = 100 };
    aclallocStream writer = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocatorOf(writer), PIECES), pieces[PIECES];
    useDevice(0);
    unsigned char *seen = pinnedBuffer(PIECES);
    OK(aclallocBufferSynchronize(buffer));
    Gate *gate = holdStream(nativeOf(writer));
    for (size_t i = 0; i < PIECES; ++i) {
        OK(aclallocBufferSlice(&pieces[i], buffer, i, 1));
        OK(aclallocFill(pieces[i], (uint8_t)(i + 1), writer));
    }
    for (size_t i = 0; i < PIECES; i += 9) {
        aclallocStream reader = streamObject(0);
        OK(aclallocCopyToHost(seen + i, pieces[i], 0, 1, reader));
        CHECK(isHeldUp(reader));
    }
    openGate(gate);
    OK(aclallocBufferSynchronize(buffer));
    for (size_t i = 0; i < PIECES; i += 9) CHECK_EQ(seen[i], i + 1);
}

TEST(a_copy_of_pageable_memory_has_ended_on_return) {
    aclallocStream stream = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocatorOf(stream), SIZE);
    char *bytes = memset(malloc(SIZE), OLD_BYTE, SIZE);
    Gate *gate = holdStreamBriefly(nativeOf(stream));
    OK(aclallocCopyFromHost(buffer, 0, bytes, SIZE, stream));
    CHECK(gateIsOpen(gate));
    memset(bytes, NEW_BYTE, SIZE);
    CHECK_BUFFER(buffer, OLD_BYTE, stream);
}

static aclallocBuffer shared[2];

static void copyBackAndForth(size_t thread) {
    aclallocStream stream = streamObject(0);
    unsigned char seen[4 * KiB];
    for (size_t round = 0; round < 50; ++round) {
        OK(aclallocFill(shared[thread % 2], (uint8_t)(thread * 50 + round), stream));
        OK(aclallocCopy(shared[1 - thread % 2], 0, shared[thread % 2], 0, sizeof seen, stream));
        OK(aclallocCopyToHost(seen, shared[round % 2], 0, sizeof seen, stream));
        CHECK_HOST_BYTES(seen, sizeof seen, seen[0]);
    }
    OK(aclallocStreamRelease(stream));
}

TEST(threads_that_share_buffers_never_race) {
    aclallocAllocator allocator = allocatorOf(streamObject(0));
    for (size_t i = 0; i < 2; ++i) shared[i] = bufferFrom(allocator, 4 * KiB);
    onThreads(4, copyBackAndForth);
}
