/* A tag for each request can go on for ever. */
#include <malloc.h>

#include "graph.h"

#define REMEMBERED 4096
#define ROUND (2 * REMEMBERED)

static void request(size_t number, aclrtStream stream) {
    char name[32];
    snprintf(name, sizeof name, "request %zu", number);
    OK(aclallocPushTag(name));
    OK(aclallocFree(allocate(1 + number % KiB, stream), stream));
    OK(aclallocPopTag());
}

static const char *const places[] = {"alone", "in_a_model", NULL};

TEST_WITH(spent_tags_cost_nothing, .variants = places, .config = "history=64") {
    aclrtStream stream = attachedStream(NULL);
    size_t number = 0, names = 0, heap = 0, reserved = 0;
    if (testVariant() == places[1]) OK(aclallocEnterModel("model", ACLALLOC_MODEL_ACTIVE, 0));
    for (int round = 0; round < 2; round++) {
        heap = mallinfo2().uordblks, reserved = statistic("reserved_bytes");
        for (size_t end = number + ROUND; number < end; number++) request(number, stream);
    }
    /* Anything that a request left behind would take at least a pointer. */
    CHECK(mallinfo2().uordblks < heap + ROUND * sizeof(void *));
    CHECK_LE(statistic("reserved_bytes"), reserved);
    while (aclallocGetTagName(names)) names++;
    CHECK(names >= REMEMBERED && names < 2 * REMEMBERED);
    uint64_t value;
    INVALID(aclallocGetStat(0, "request 100", "live_bytes", &value), "no tag");
}

TEST(the_latest_spent_tags_keep_their_statistics) {
    aclrtStream stream = attachedStream(NULL);
    for (size_t number = 0; number < REMEMBERED; number++) request(number, stream);
    request(100, stream);
    CHECK_EQ(tagStatistic("request 100", "alloc_count"), 2);
    CHECK_EQ(tagStatistic("request 99", "alloc_count"), 1);
    CHECK_EQ(tagStatistic("request 99", "peak_live_bytes"), 100);
    OK(aclallocResetPeaks(0));
    CHECK_EQ(tagStatistic("request 99", "peak_live_bytes"), 0);
    OK(aclallocSleep(0, "request 99", ACLALLOC_SLEEP_KEEP));
    request(REMEMBERED, stream);
}

TEST(a_tag_with_a_block_a_setting_or_a_stream_is_kept) {
    aclrtStream stream = attachedStream(NULL);
    for (size_t number = 0; number < 100; number++) request(number, stream);
    aclrtStream tagged = attachedStream("tag=stream");
    OK(aclallocConfigureTag("budgeted", "budget=1"));
    OK(aclallocPushTag("holding"));
    allocate(7, stream);
    OK(aclallocPopTag());
    OK(aclallocPushTag("open"));
    for (size_t number = 100; number < 200; number++) request(number, stream);
    allocate(8, stream);
    OK(aclallocPopTag());
    allocate(9, tagged);
    CHECK_EQ(tagStatistic("budgeted", "budget_bytes"), 1);
    CHECK_EQ(tagStatistic("holding", "live_bytes"), 7);
    CHECK_EQ(tagStatistic("open", "live_bytes"), 8);
    CHECK_EQ(tagStatistic("stream", "live_bytes"), 9);
}

TEST_WITH(a_graphs_memory_never_sleeps_under_another_name, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    for (size_t number = 0; number < 100; number++) request(number, stream);
    OK(aclallocPushTag("graph"));
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(aclallocFree(allocateFilled(KiB, 1, stream), stream));
    Graph graph = endCapture(stream, 1);
    OK(aclallocPopTag());
    trim(0);
    OK(aclallocConfigureTag("other", ""));
    OK(aclallocSleep(0, "other", ACLALLOC_SLEEP_KEEP));
    replay(graph, stream);
    finish(stream);
}
