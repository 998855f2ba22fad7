/* Buffers as objects: their defaults, bytes, deleters and allocators. */
#include "capture.h"
#include "cpp.h"
#include "object_scenes.h"
#include "threads.h"
#include "user_allocator.h"

static aclallocStream defaultsSeen[4];

static void getDefault(size_t thread) { OK(aclallocStreamGetDefault(&defaultsSeen[thread], 0)); }

TEST(a_device_has_one_default_stream_and_allocator) {
    onThreads(COUNT_OF(defaultsSeen), getDefault);
    aclallocStream stream = defaultsSeen[0], again;
    aclrtStream native = nativeOf(stream);
    for (size_t i = 0; i < COUNT_OF(defaultsSeen); ++i) {
        CHECK_EQ(defaultsSeen[i], stream);
        OK(aclallocStreamRelease(defaultsSeen[i]));
    }
    OK(aclallocStreamGetDefault(&again, 0));
    CHECK_EQ(nativeOf(again), native);

    aclallocAllocator allocator;
    OK(aclallocAllocatorGetDefault(&allocator, 0));
    CHECK_EQ(allocator, allocatorOf(again));
    bufferFrom(allocator, SIZE);
    CHECK_EQ(statistic("live_bytes"), SIZE);
}

TEST_WITH(each_device_has_its_own_defaults, .only = ON_FAKE) {
    for (int32_t device = -1; device < 2; ++device) {
        aclallocStream stream;
        int32_t ofStream = 9, ofBuffer = 9, ofAllocator = 9;
        OK(aclallocStreamGetDefault(&stream, device));
        aclallocBuffer buffer = bufferFrom(allocatorOf(stream), SIZE);
        OK(aclallocStreamGetInfo(stream, NULL, &ofStream));
        OK(aclallocBufferGetInfo(buffer, NULL, NULL, &ofBuffer));
        OK(aclallocAllocatorGetDevice(allocatorOf(stream), &ofAllocator));
        CHECK(ofStream == device && ofBuffer == device && ofAllocator == device);
        OK(aclallocFill(buffer, 7, stream));
        CHECK_BUFFER(buffer, 7, stream);
        CHECK_EQ(statisticOf(device, "live_bytes"), SIZE);
    }
}

TEST_WITH(a_buffer_reports_itself_and_has_its_alignment, FOR_EACH_ALLOCATOR) {
    aclallocAllocator allocator, reported;
    OK(aclallocAllocatorCreate(&allocator, 0, testVariant()));
    aclallocStream stream = streamObject(0);
    for (size_t alignment = 1; alignment <= 8 * MiB; alignment *= 2) {
        aclallocBuffer buffer;
        size_t size = 0;
        OK(aclallocBufferCreate(&buffer, 1001, allocator, alignment));
        CHECK_EQ((uintptr_t)addressOf(buffer) % alignment, 0);
        OK(aclallocBufferGetInfo(buffer, NULL, &size, NULL));
        OK(aclallocBufferGetAllocator(buffer, &reported));
        CHECK(size == 1001 && reported == allocator);
        OK(aclallocAllocatorRelease(reported));
        OK(aclallocFill(buffer, 3, stream));
        CHECK_BUFFER(buffer, 3, stream);
        OK(aclallocBufferRelease(buffer));
    }
    OK(aclallocAllocatorRelease(allocator));
    CHECK_ALL_RETURNED();
}

TEST(an_empty_buffer_takes_nothing_and_can_be_copied) {
    aclallocStream stream = streamObject(0);
    aclallocBuffer empty;
    OK(aclallocBufferCreate(&empty, 0, allocatorOf(stream), 4096));
    CHECK_EQ(addressOf(empty), NULL);
    OK(aclallocCopyFromHost(empty, 0, NULL, 0, stream));
    OK(aclallocCopy(empty, 0, empty, 0, 0, stream));
    OK(aclallocFill(empty, 1, stream));
    OK(aclallocBufferRelease(empty));
    CHECK_EQ(statistic("alloc_count"), 0);
}

TEST(copies_honour_their_offsets) {
    aclallocStream stream = streamObject(0);
    aclallocBuffer from = bufferFrom(allocatorOf(stream), 10), to = bufferFrom(allocatorOf(stream), 10), part;
    char text[11] = "";
    OK(aclallocFill(from, '-', stream));
    OK(aclallocFill(to, '.', stream));
    OK(aclallocCopyFromHost(from, 6, "abcd", 4, stream));
    OK(aclallocBufferSlice(&part, to, 2, 8));
    OK(aclallocCopy(part, 1, from, 5, 3, stream));
    OK(aclallocCopy(to, 8, part, 2, 2, stream));
    OK(aclallocCopyToHost(text, to, 1, 9, stream));
    CHECK_EQ(strcmp(text, "..-ab..ab"), 0);
}

TEST(the_cpu_reads_a_pinned_buffer_after_waiting_for_it) {
    aclallocAllocator pinned;
    OK(aclallocAllocatorCreate(&pinned, 0, "allocator=direct,memory=pinned_host"));
    aclallocStream stream = streamObject(0);
    aclallocBuffer from = bufferFrom(allocatorOf(stream), SIZE), to = bufferFrom(pinned, SIZE);
    OK(aclallocFill(from, 6, stream));
    holdStreamBriefly(nativeOf(stream));
    OK(aclallocCopy(to, 0, from, 0, SIZE, stream));
    OK(aclallocBufferSynchronize(to));
    CHECK_HOST_BYTES(addressOf(to), SIZE, 6);
}

TEST(a_sub_buffer_keeps_its_parents_memory) {
    aclallocStream stream = streamObject(0);
    aclallocBuffer parent = bufferFrom(allocatorOf(stream), SIZE), child, grandchild;
    char *start = addressOf(parent);
    OK(aclallocFill(parent, OLD_BYTE, stream));
    OK(aclallocBufferSlice(&child, parent, 100, 1000));
    OK(aclallocBufferSlice(&grandchild, child, 10, 20));
    OK(aclallocBufferRelease(parent));
    OK(aclallocBufferRelease(child));
    overwriteNextBlocks(allocatorOf(stream));
    CHECK_EQ(addressOf(grandchild), start + 110);
    CHECK_BUFFER(grandchild, OLD_BYTE, stream);
    OK(aclallocBufferRelease(grandchild));
    CHECK_ALL_RETURNED();
}

TEST(a_deleter_runs_once_after_the_last_buffer_and_the_last_work) {
    useDevice(0);
    static int calls;
    aclallocStream reader = streamObject(0), busy = streamObject(0);
    aclallocBuffer buffer, part;
    aclallocAllocator allocator = allocatorOf(reader);
    void *memory = deviceBuffer(SIZE);
    OK(aclallocBufferWrap(&buffer, 0, memory, SIZE, countDeletion, &calls));
    OK(aclallocBufferGetAllocator(buffer, &allocator));
    CHECK(allocator == NULL && addressOf(buffer) == memory);
    OK(aclallocBufferSlice(&part, buffer, 0, SIZE));
    OK(aclallocBufferRelease(buffer));
    PendingRead read = holdReadOf(part, reader);
    OK(aclallocBufferRelease(part));
    sleepMilliseconds(20);
    CHECK_EQ(countOf(&calls), 0);

    Gate *unrelated = holdStream(nativeOf(busy));
    finishRead(read, reader);
    CHECK_EQ(countOf(&calls), 1);
    openGate(unrelated);
}

TEST(wrapped_memory_without_a_deleter_stays_its_owners) {
    aclrtStream native = newStream();
    aclallocBuffer buffer;
    void *memory = deviceBuffer(SIZE);
    OK(aclallocBufferWrap(&buffer, 0, memory, SIZE, NULL, NULL));
    OK(aclallocFill(buffer, 9, streamObject(0)));
    OK(aclallocBufferSynchronize(buffer));
    OK(aclallocBufferRelease(buffer));
    CHECK_BYTES(memory, SIZE, 9, native);
    OK(aclrtFree(memory));
}

static void throwingDeleter(void *address, void *data) {
    (void)address, (void)data;
    throwBadAlloc();
}

TEST(a_deleter_that_throws_is_logged) {
    useDevice(0);
    aclallocBuffer buffer;
    OK(aclallocBufferWrap(&buffer, 0, deviceBuffer(SIZE), SIZE, throwingDeleter, NULL));
    captureLog();
    OK(aclallocBufferRelease(buffer));
    CHECK_CONTAINS(takeLog(), "bad_alloc");
}

TEST(a_users_allocator_gets_a_block_back_only_after_the_work) {
    static UserAllocator user;
    useDevice(0);
    aclallocStream stream = streamObject(0);
    registerUserAllocator(nativeOf(stream), &user);
    aclallocBuffer buffer = bufferFrom(allocatorOf(stream), SIZE);
    CHECK_EQ(addressOf(buffer), user.lastAddress);
    PendingRead read = holdReadOf(buffer, stream);
    OK(aclallocBufferRelease(buffer));
    CHECK_EQ(user.frees, 0);
    finishRead(read, stream);
    CHECK_EQ(user.frees, 1);
}

static __thread bool isInAlloc;
static aclallocStream awaitedInAlloc;
static Gate *openedInAlloc;
static Flag wasFreed;

static void waitInAlloc(void) {
    isInAlloc = true;
    openGate(openedInAlloc);
    OK(aclallocStreamSynchronize(awaitedInAlloc));
    isInAlloc = false;
}

static void expectNoReentry(void) {
    CHECK(!isInAlloc);
    raiseFlag(&wasFreed);
}

TEST(a_users_allocator_that_waits_is_not_reentered) {
    static UserAllocator user = {.onFree = expectNoReentry};
    useDevice(0);
    aclallocStream stream = awaitedInAlloc = streamObject(0);
    registerUserAllocator(nativeOf(stream), &user);
    aclallocBuffer buffer = bufferFrom(allocatorOf(stream), SIZE);
    openedInAlloc = holdReadOf(buffer, stream).gate;
    OK(aclallocBufferRelease(buffer));
    sleepMilliseconds(50); /* by now the library's own thread seldom looks */
    user.onAlloc = waitInAlloc;
    bufferFrom(allocatorOf(stream), SIZE);
    awaitFlag(&wasFreed);
    awaitDropThreads();
}

static char *oddMemory;

static void *allocateOdd(aclrtAllocator live, size_t size) {
    *(size_t *)live += 1;
    return size < SIZE ? oddMemory + 1 : NULL;
}

static void freeOdd(aclrtAllocator live, aclrtAllocatorBlock block) {
    CHECK_EQ(block, oddMemory + 1);
    *(size_t *)live -= 1;
}

static void *addressOfOdd(aclrtAllocatorBlock block) { return block; }

TEST(a_descriptors_misaligned_block_is_padded) {
    static size_t live;
    useDevice(0);
    oddMemory = deviceBuffer(SIZE);
    aclrtAllocatorDesc desc =
        describe((Registration){.obj = &live, .alloc = allocateOdd, .free = freeOdd, .getAddr = addressOfOdd});
    aclallocAllocator allocator;
    aclallocBuffer buffer;
    OK(aclallocAllocatorCreateFromDesc(&allocator, 0, desc));
    OK(aclrtAllocatorDestroyDesc(desc));
    OK(aclallocBufferCreate(&buffer, 100, allocator, 64));
    CHECK_EQ(addressOf(buffer), oddMemory + 64);
    OK(aclallocAllocatorRelease(allocator));
    OK(aclallocBufferSynchronize(buffer));
    CHECK_EQ(live, 1);
    OK(aclallocBufferRelease(buffer));
    CHECK_EQ(live, 0);
}
