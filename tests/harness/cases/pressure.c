/* When memory runs out or lies idle: pressure callbacks, the explanation and idle release. */
#include <dirent.h>

#include "cpp.h"
#include "pending_read.h"
#include "threads.h"

#define SIZE (4 * MiB)

typedef struct Cache {
    aclrtStream stream;
    void *blocks[4];
    size_t count, calls, wanted;
    char tag[16];
} Cache;

static int32_t evictOne(int32_t device, const char *tag, size_t size, void *userData) {
    Cache *cache = userData;
    CHECK_EQ(device, 0);
    cache->calls++;
    cache->wanted = size;
    snprintf(cache->tag, sizeof cache->tag, "%s", tag ? tag : "(none)");
    if (cache->count == 0) return 0;
    OK(aclallocFree(cache->blocks[--cache->count], cache->stream));
    return 1;
}

static void fillCache(Cache *cache, const char *config) {
    *cache = (Cache){.stream = attachedStream(config)};
    while (cache->count < COUNT_OF(cache->blocks))
        cache->blocks[cache->count++] = allocateFilled(SIZE, 1, cache->stream);
    OK(aclallocAddPressureCallback(evictOne, cache));
}

TEST_WITH(a_callback_frees_until_the_request_fits, FOR_EACH_ALLOCATOR, .config = "limit=16MiB") {
    Cache cache;
    fillCache(&cache, testVariant());
    allocate(3 * SIZE, cache.stream);
    CHECK(cache.calls == 3 && cache.wanted == 3 * SIZE);
    CHECK_CONTAINS(cache.tag, "(none)");
    CHECK_EQ(statistic("failed_count"), 0);
    OK(aclallocRemovePressureCallback(evictOne, &cache));
    void *refused;
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE, cache.stream));
    CHECK_EQ(cache.count, 1);
    INVALID(aclallocRemovePressureCallback(evictOne, &cache), "no such callback");
    INVALID(aclallocAddPressureCallback(NULL, NULL), "NULL");
}

TEST(a_callback_learns_whose_budget_is_in_the_way) {
    Cache cache;
    fillCache(&cache, "tag=kv,budget=16MiB");
    allocate(1, cache.stream);
    CHECK_EQ(cache.calls, 1);
    CHECK_CONTAINS(cache.tag, "kv");
}

static void takeTheRoom(void *stream) { allocate(SIZE, stream); }

static int32_t evictForAnotherThread(int32_t device, const char *tag, size_t size, void *userData) {
    Cache *cache = userData;
    int32_t hasEvicted = evictOne(device, tag, size, cache);
    if (cache->calls <= 2) onNewThread(takeTheRoom, cache->stream);
    return hasEvicted;
}

TEST_WITH(a_callback_is_asked_again_when_another_thread_takes_the_room, FOR_EACH_ALLOCATOR,
          .config = "limit=16MiB") {
    Cache cache;
    fillCache(&cache, testVariant());
    OK(aclallocRemovePressureCallback(evictOne, &cache));
    OK(aclallocAddPressureCallback(evictForAnotherThread, &cache));
    allocate(SIZE, cache.stream);
    CHECK_EQ(cache.calls, 3);
}

static int32_t freeOnlyItsOwn(int32_t device, const char *tag, size_t size, void *stream) {
    (void)device, (void)tag, (void)size;
    OK(aclallocFree(allocate(KiB, stream), stream));
    return 1;
}

TEST(a_callback_that_frees_only_its_own_blocks_is_given_up) {
    aclrtStream stream = attachedStream("budget=4MiB");
    void *refused;
    allocate(SIZE, stream);
    OK(aclallocAddPressureCallback(freeOnlyItsOwn, newStream()));
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE, stream));
}

static size_t boasts;

static int32_t boastAndAllocate(int32_t device, const char *tag, size_t size, void *stream) {
    (void)device, (void)tag;
    void *refused;
    boasts++;
    CHECK_EQ(aclallocMalloc(&refused, size, stream), ACL_ERROR_RT_MEMORY_ALLOCATION);
    return 1;
}

TEST_WITH(a_callback_that_frees_nothing_is_called_once, .config = "limit=4MiB") {
    aclrtStream stream = attachedStream(NULL);
    void *refused;
    allocate(SIZE, stream);
    OK(aclallocAddPressureCallback(boastAndAllocate, stream));
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE, stream));
    CHECK_EQ(boasts, 1);
}

static int32_t throwUnderPressure(int32_t device, const char *tag, size_t size, void *userData) {
    (void)device, (void)tag, (void)size, (void)userData;
    throwBadAlloc();
    return 1;
}

static int32_t putToSleep(int32_t device, const char *tag, size_t size, void *name) {
    (void)tag, (void)size;
    OK(aclallocSleep(device, name, ACLALLOC_SLEEP_KEEP));
    return 0;
}

TEST_WITH(callbacks_can_throw_and_can_swap_models, .config = "limit=4MiB") {
    aclrtStream first = attachedStream("tag=first"), second = attachedStream("tag=second");
    char sleeper[16] = "first";
    void *weights = allocateFilled(SIZE, 1, first);
    OK(aclallocAddPressureCallback(throwUnderPressure, NULL));
    OK(aclallocAddPressureCallback(putToSleep, sleeper));
    allocateFilled(SIZE, 2, second);
    strcpy(sleeper, "second");
    OK(aclallocWake(0, "first"));
    CHECK_BYTES(weights, SIZE, 1, first);
}

TEST_WITH(out_of_memory_explains_itself, .config = "limit=16MiB") {
    aclrtStream small = attachedStream("tag=small"), large = attachedStream("tag=large");
    void *refused;
    allocate(SIZE, small);
    allocate(2 * SIZE, large);
    OK(aclallocFree(allocate(SIZE, large), large));
    CHECK_EQ(aclallocMalloc(&refused, 2 * SIZE, small), ACL_ERROR_RT_MEMORY_ALLOCATION);
    const char *text = aclGetRecentErrMsg();
    static const char *const parts[] = {"8388608 bytes [8.0 MiB] of tag \"small\"", "the limit is 16777216",
                                        "12582912 bytes [12.0 MiB] are live", "0 bytes pending",
                                        "[4.0 MiB] cached", "outside the pool",
                                        "Largest tags: \"large\" with 8388608", "raise the limit"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) CHECK_CONTAINS(text, parts[i]);
}

static size_t threadCount(void) {
    DIR *tasks = opendir("/proc/self/task");
    size_t count = 0;
    CHECK(tasks);
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

TEST_WITH(idle_memory_goes_back_by_itself, FOR_EACH_ALLOCATOR) {
    aclrtStream stream = attachedStream(testVariant());
    void *kept = allocateFilled(SIZE, 1, stream), *block = allocate(SIZE, stream);
    PendingRead read = holdRead(block, SIZE, stream, holdStream);
    size_t threads = threadCount();
    OK(aclallocConfigure("idle_release=10ms"));
    CHECK_EQ(threadCount(), threads + 1);
    OK(aclallocFree(block, stream));
    sleepMilliseconds(100);
    CHECK_EQ(statistic("reserved_bytes"), 2 * SIZE);
    openGate(read.gate);
    while (statistic("reserved_bytes") > SIZE) sleepMilliseconds(5);
    CHECK_READ_OLD_BYTES(read);
    CHECK_BYTES(kept, SIZE, 1, stream);
}

TEST_WITH(idle_release_waits_for_the_quiet_time, .config = "idle_release=1h") {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocFree(allocate(SIZE, stream), stream));
    sleepMilliseconds(400);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
}
