/* Memory that changes hands several times, or sleeps, while the first owner's work is still queued. */
#include "driver.h"
#include "pending_read.h"

#define SIZE (4 * MiB)

static const char *const middlemen[] = {"attached", "detached", "unattached", "destroyed", "refused", NULL};

static bool isVariant(const char *kind) { return strcmp(testVariant(), kind) == 0; }

/* The range goes to a second stream, which queues nothing on it, so only a wait ties it to the read. */
static PendingRead passThroughAMiddleman(void) {
    aclrtStream first = attachedStream(NULL);
    aclrtStream second = isVariant("unattached") || isVariant("destroyed") ? newStream() : attachedStream(NULL);
    void *block = allocate(SIZE, first), *refused;
    allocate(SIZE, first);
    PendingRead read = holdRead(block, SIZE, first, holdStreamBriefly);
    OK(aclallocFree(block, first));
    if (isVariant("refused")) OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE + 1, second));
    else OK(aclallocFree(allocate(SIZE / 2, second), second));
    if (isVariant("detached")) OK(aclallocDetach(second));
    if (isVariant("destroyed")) OK(aclrtDestroyStream(second));
    return read;
}

TEST_WITH(a_third_stream_still_waits_for_the_first, .variants = middlemen, .config = "limit=8MiB") {
    PendingRead read = passThroughAMiddleman();
    allocateAndOverwrite(SIZE, newStream());
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_trim_still_waits_for_the_first_stream, .variants = middlemen, .config = "limit=8MiB") {
    PendingRead read = passThroughAMiddleman();
    trim(0);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(models_that_take_turns_leave_nothing_behind, .config = "limit=12MiB") {
    static const char *const tags[] = {"a", "b", "c"};
    enum { MODELS = COUNT_OF(tags) };
    void *weights[MODELS] = {NULL}, *cache[MODELS] = {NULL};
    for (int turn = 0; turn < 10 * MODELS; turn++) {
        int model = turn % MODELS;
        aclrtStream stream = newStream();
        OK(aclallocFree(cache[model], stream));
        OK(aclallocPushTag(tags[model]));
        if (weights[model]) OK(aclallocWake(0, tags[model]));
        else weights[model] = allocateFilled(SIZE, model, stream);
        CHECK_BYTES(weights[model], SIZE, model, stream);
        cache[model] = allocateFilled((size_t)(1 + turn % 7) * MiB, NEW_BYTE, stream);
        OK(aclallocPopTag());
        OK(aclallocSleep(0, tags[model], ACLALLOC_SLEEP_KEEP));
        OK(aclrtDestroyStream(stream));
        CHECK_EQ(statistic("reserved_bytes"), 0);
    }
    for (int model = 0; model < MODELS; model++) {
        OK(aclallocFree(weights[model], NULL));
        OK(aclallocFree(cache[model], NULL));
    }
    OK(aclallocWake(0, NULL));
    CHECK_ALL_RETURNED();
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().hostBytes + fakeLedger().handles + fakeLedger().mappings, 0);
}

TEST(sleep_waits_for_the_reader_of_a_freed_block) {
    aclrtStream stream = attachedStream("tag=a"), reader = newStream();
    void *freed = allocate(SIZE, stream);
    OK(aclallocRecordStream(freed, reader));
    PendingRead read = holdRead(freed, SIZE, reader, holdStreamBriefly);
    OK(aclallocFree(freed, stream));
    OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_DISCARD));
    CHECK_EQ(statistic("reserved_bytes"), 0);
    CHECK_READ_OLD_BYTES(read);
}

static const char *const streamKinds[] = {"attached", "unattached", NULL};

TEST_WITH(what_is_freed_in_its_sleep_needs_no_room_to_wake, .variants = streamKinds, .config = "limit=32MiB") {
    aclrtStream stream = isVariant("attached") ? attachedStream(NULL) : newStream();
    void *blocks[8];
    OK(aclallocPushTag("a"));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = allocateFilled(SIZE, (int)i, stream);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2) OK(aclallocFree(blocks[i], stream));
    finish(stream);
    void *dropped = allocateFilled(2 * SIZE, OLD_BYTE, stream), *kept = allocateFilled(2 * SIZE, NEW_BYTE, stream);
    OK(aclallocPopTag());
    OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
    OK(aclallocFree(dropped, stream));
    OK(aclallocFree(blocks[3], stream));
    void *filler = allocateFilled(3 * SIZE, 9, stream);

    OK(aclallocWake(0, "a"));
    CHECK_EQ(tagStatistic("a", "reserved_bytes"), 5 * SIZE);
    CHECK_BYTES(kept, 2 * SIZE, NEW_BYTE, stream);
    CHECK_BYTES(filler, 3 * SIZE, 9, stream);
    OK(aclallocFree(kept, stream));
    OK(aclallocFree(filler, stream));
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2) {
        if (i == 3) continue;
        CHECK_BYTES(blocks[i], SIZE, (int)i, stream);
        OK(aclallocFree(blocks[i], stream));
    }
    OK(aclallocFree(allocateFilled(8 * SIZE, NEW_BYTE, stream), stream));
    CHECK_ALL_RETURNED();
}
