/* headroom: the last of the card is for live blocks, and not for the cache. */
#include "driver.h"
#include "pending_read.h"

#define CARD (256 * MiB)
#define HEADROOM (32 * MiB)
#define ON_SMALL_CARD .only = ON_FAKE, .environment = "FAKE_CUDA_CAPACITY=256MiB FAKE_CUDA_DIRTY=off"
#define WITH_HEADROOM ON_SMALL_CARD, .config = "headroom=32MiB"

static size_t freeOnCard(void) { return CARD - fakeLedger().physicalBytes[0]; }

/* The second stream asks for as much as the first has freed, while that is still being read. */
static bool growsForBusyMemory(size_t size, const char *settings) {
    aclrtStream first = attachedStream(settings), second = attachedStream(settings);
    void *block = allocate(size, first);
    PendingRead read = holdRead(block, KiB, first, holdStream);
    OK(aclallocFree(block, first));
    fill(allocate(size, second), KiB, NEW_BYTE, second);
    bool hasGrown = statistic("reserved_bytes") > size;
    CHECK(!gateIsOpen(read.gate));
    CHECK_READ_OLD_BYTES(read);
    return hasGrown;
}

static const char *const sources[] = {"vmm=on,tag=t", "vmm=off,tag=t", NULL};

TEST_WITH(a_stream_waits_for_idle_memory_rather_than_take_it, WITH_HEADROOM, .variants = sources) {
    CHECK(!growsForBusyMemory(120 * MiB, testVariant()));
}

TEST_WITH(no_stream_waits_while_there_is_other_room, WITH_HEADROOM) {
    CHECK(growsForBusyMemory(110 * MiB, NULL));
}

TEST_WITH(the_default_is_a_32nd_of_a_small_card, ON_SMALL_CARD) {
    CHECK(!growsForBusyMemory(126 * MiB, NULL));
}

TEST_WITH(it_can_be_turned_off, ON_SMALL_CARD, .config = "headroom=0") {
    CHECK(growsForBusyMemory(126 * MiB, NULL));
}

TEST_WITH(what_others_have_taken_meanwhile_counts, WITH_HEADROOM) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocFree(allocate(20 * MiB, stream), stream));
    deviceBuffer(190 * MiB);
    CHECK(!growsForBusyMemory(20 * MiB, NULL));
}

static const char *const orders[] = {"first", "last", NULL};

TEST_WITH(live_blocks_may_fill_the_card_and_give_it_back_when_freed, WITH_HEADROOM, .variants = orders) {
    enum { COUNT = 32, FREED = 8 };
    aclrtStream stream = attachedStream(NULL);
    void *blocks[COUNT], **freed = *testVariant() == 'f' ? blocks : blocks + COUNT - FREED;
    for (size_t i = 0; i < COUNT; ++i) blocks[i] = allocate(CARD / COUNT, stream);
    CHECK_EQ(freeOnCard(), 0);
    for (size_t i = 0; i < FREED; ++i) OK(aclallocFree(freed[i], stream));
    finish(stream);
    CHECK_EQ(freeOnCard(), HEADROOM);
}

TEST_WITH(pages_leave_only_after_their_work, WITH_HEADROOM) {
    aclrtStream stream = attachedStream(NULL);
    char *block = allocate(CARD, stream);
    PendingRead read = holdRead(block + CARD - KiB, KiB, stream, holdStream);
    OK(aclallocFree(block, stream));
    CHECK_EQ(freeOnCard(), 0);
    CHECK_READ_OLD_BYTES(read);
    allocate(4 * MiB, stream);
    CHECK_GE(freeOnCard(), HEADROOM);
}

TEST_WITH(a_block_that_has_long_been_there_gives_it_back_too, WITH_HEADROOM) {
    aclrtStream stream = attachedStream(NULL);
    allocate(KiB, stream);
    void *block = allocate(CARD - GRANULE, stream);
    for (int i = 0; i < 1000; ++i) OK(aclallocFree(allocate(KiB, stream), stream));
    uint64_t calls = statistic("driver_calls");
    OK(aclallocFree(allocate(KiB, stream), stream));
    CHECK_LE(statistic("driver_calls") - calls, 2); /* the warm path's two looks for a capture */
    OK(aclallocFree(block, stream));
    finish(stream);
    CHECK_GE(freeOnCard(), HEADROOM);
}

TEST_WITH(a_loop_that_needs_it_in_each_round_keeps_it, WITH_HEADROOM) {
    aclrtStream stream = attachedStream(NULL);
    uint64_t calls = 0;
    for (int round = 0; round < 20; ++round) {
        if (round == 3) calls = statistic("driver_memory_calls");
        OK(aclallocFree(allocate(CARD, stream), stream));
        finish(stream);
    }
    CHECK_EQ(statistic("driver_memory_calls"), calls);
}

TEST_WITH(the_cache_makes_way_for_a_new_setting_and_for_other_allocators, ON_SMALL_CARD) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocFree(allocate(240 * MiB, stream), stream));
    OK(aclallocConfigure("headroom=25%"));
    finish(stream);
    CHECK_GE(freeOnCard(), CARD / 4);
    allocate(32 * MiB, attachedStream("allocator=direct"));
    CHECK_GE(freeOnCard(), CARD / 4);
    CHECK_GE(statistic("reserved_bytes"), CARD / 2);
}

TEST_WITH(a_floor_stays, ON_SMALL_CARD, .config = "headroom=32MiB,reserve=240MiB") {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocFree(allocate(CARD, stream), stream));
    finish(stream);
    CHECK_EQ(statistic("reserved_bytes"), 240 * MiB);
}
