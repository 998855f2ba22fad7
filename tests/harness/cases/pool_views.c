/* The views through which the pool shows scattered pages as one block: their reuse and their end. */
#include "driver.h"
#include "pending_read.h"

enum { PIECES = 16 };
#define JUST_THE_PIECES .config = "limit=32MiB"
/* No event ends until the host waits, so each step closes the same views on every run. */
#define COUNTABLE "FAKE_CUDA_PROGRESS=on_wait FAKE_CUDA_DIRTY=off"
/* The pool gets 128 MiB of addresses, and keeps unused views in a quarter of them. */
#define FEW_ADDRESSES COUNTABLE " FAKE_CUDA_MAX_RESERVATION=256MiB"
enum { PAIRS_IN_A_QUARTER = 8, PAIRS_TO_CLOSE_A_VIEW = PAIRS_IN_A_QUARTER + 4 };

/* One-granule blocks in a row, which fill the limit. */
typedef struct Pieces {
    aclrtStream stream;
    Registration with;
    void *blocks[PIECES];
    char *start;
    size_t pairsShown;
} Pieces;

static void *takeAt(Registration with, void *address, size_t size) {
    void *block = with.advise(with.obj, size, address);
    CHECK(block);
    CHECK_EQ(with.getAddr(block), address);
    return block;
}

static void *home(const Pieces *pieces, size_t number) { return pieces->start + number * GRANULE; }

static void take(Pieces *pieces, size_t number) {
    pieces->blocks[number] = takeAt(pieces->with, home(pieces, number), GRANULE);
}

static void giveUp(Pieces *pieces, size_t number) {
    pieces->with.free(pieces->with.obj, pieces->blocks[number]);
    pieces->blocks[number] = NULL;
}

static Pieces newPieces(const char *config) {
    Pieces pieces = {.stream = attachedStream(config)};
    pieces.with = registrationOf(pieces.stream);
    pieces.start = allocate(PIECES * GRANULE, pieces.stream);
    OK(aclallocFree(pieces.start, pieces.stream));
    for (size_t i = 0; i < PIECES; ++i) take(&pieces, i);
    return pieces;
}

static void checkNothingLeft(Pieces *pieces) {
    for (size_t i = 0; i < PIECES; ++i) giveUp(pieces, i);
    CHECK_ALL_RETURNED();
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().mappings, 0);
}

/* Returns an unused view of the pieces 0, 1, 4, 5, 8, 9, 12 and 13. The others hold OLD_BYTE. */
static char *viewOfFourRuns(Pieces *pieces) {
    for (size_t i = 0; i < PIECES; ++i) {
        if (i % 4 < 2) giveUp(pieces, i);
        else fill(home(pieces, i), GRANULE, OLD_BYTE, pieces->stream);
    }
    finish(pieces->stream);
    char *view = allocate(8 * GRANULE, pieces->stream);
    CHECK_EQ(statistic("stitched_count"), 1);
    OK(aclallocFree(view, pieces->stream));
    finish(pieces->stream);
    return view;
}

/* Overwrites all idle memory, of which there must be `size` bytes. */
static void overwriteTheRest(Pieces *pieces, size_t size) {
    void *rest[PIECES];
    for (size_t i = 0; i < size / GRANULE; ++i) rest[i] = allocateAndOverwrite(GRANULE, pieces->stream);
    for (size_t i = 0; i < size / GRANULE; ++i) OK(aclallocFree(rest[i], pieces->stream));
    for (size_t i = 2; i < PIECES; i += 4) CHECK_BYTES(home(pieces, i), 2 * GRANULE, OLD_BYTE, pieces->stream);
}

TEST_WITH(the_idle_part_of_a_view_serves_again, JUST_THE_PIECES) {
    Pieces pieces = newPieces(NULL);
    char *view = viewOfFourRuns(&pieces);
    take(&pieces, 0);
    uint64_t memoryCalls = statistic("driver_memory_calls");
    CHECK_EQ(allocateFilled(5 * GRANULE, 1, pieces.stream), view + GRANULE);
    if (runningOn(ON_CUDA)) CHECK_EQ(statistic("driver_memory_calls"), memoryCalls);
    fill(home(&pieces, 0), GRANULE, NEW_BYTE, pieces.stream);
    overwriteTheRest(&pieces, 2 * GRANULE);
    CHECK_BYTES(view + GRANULE, 5 * GRANULE, 1, pieces.stream);
}

TEST_WITH(advise_cuts_into_a_view, JUST_THE_PIECES) {
    Pieces pieces = newPieces(NULL);
    char *hint = viewOfFourRuns(&pieces) + 3 * GRANULE + BLOCK_ALIGNMENT;
    size_t size = 2 * GRANULE - BLOCK_ALIGNMENT;
    takeAt(pieces.with, hint, size);
    fill(hint, size, 1, pieces.stream);
    take(&pieces, 4);
    take(&pieces, 9);
    overwriteTheRest(&pieces, 4 * GRANULE);
    CHECK_BYTES(hint, size, 1, pieces.stream);
}

TEST_WITH(a_trim_leaves_only_the_used_part_of_a_view, JUST_THE_PIECES) {
    Pieces pieces = newPieces(NULL);
    char *used = viewOfFourRuns(&pieces) + GRANULE;
    void *block = takeAt(pieces.with, used, 2 * GRANULE);
    fill(used, 2 * GRANULE, 1, pieces.stream);
    CHECK_EQ(trim(0), 6 * GRANULE);
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().physicalBytes[0], 10 * GRANULE);
    CHECK_BYTES(used, 2 * GRANULE, 1, pieces.stream);
    pieces.with.free(pieces.with.obj, block);
    checkNothingLeft(&pieces);
}

TEST_WITH(a_view_sleeps_with_its_pages, JUST_THE_PIECES) {
    Pieces pieces = newPieces(NULL);
    char *used = viewOfFourRuns(&pieces) + GRANULE;
    takeAt(pieces.with, used, 2 * GRANULE);
    fill(used, 2 * GRANULE, 1, pieces.stream);
    OK(aclallocSleep(0, NULL, ACLALLOC_SLEEP_KEEP));
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().physicalBytes[0], 0);
    OK(aclallocWake(0, NULL));
    CHECK_BYTES(used, 2 * GRANULE, 1, pieces.stream);
}

TEST_WITH(a_small_block_with_room_stays_out_of_views, JUST_THE_PIECES) {
    Pieces pieces = newPieces(NULL);
    char *view = viewOfFourRuns(&pieces);
    OK(aclallocConfigure("limit=none"));
    CHECK(!overlap(allocate(KiB, pieces.stream), KiB, view, 8 * GRANULE));
}

TEST_WITH(the_first_page_of_a_heap_is_shown_once, JUST_THE_PIECES) {
    Pieces pieces = newPieces(NULL);
    const size_t idle[] = {0, 4, 5, 8};
    for (size_t i = 0; i < COUNT_OF(idle); ++i) giveUp(&pieces, idle[i]);
    finish(pieces.stream);
    allocate(COUNT_OF(idle) * GRANULE, pieces.stream);
    CHECK_EQ(statistic("stitched_count"), 1);
}

/* Needs a view that no earlier call did. The last four pieces are left to the test. */
static void showNextPair(Pieces *pieces) {
    size_t usable = PIECES - 4, first = 0, second = 2 + pieces->pairsShown++;
    for (; second >= usable; second -= usable - first - 2) CHECK_LE(++first, usable - 3);
    giveUp(pieces, first);
    giveUp(pieces, second);
    OK(aclallocFree(allocate(2 * GRANULE, pieces->stream), pieces->stream));
    take(pieces, first);
    take(pieces, second);
}

static void showPairs(Pieces *pieces, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        showNextPair(pieces);
        finish(pieces->stream);
    }
}

static size_t pairsMapped(void) { return (fakeLedger().mappings - fakeLedger().handles) / 2; }

/* Beside the allowance there is the newest view, and one that waits for its fence. */
TEST_WITH(unused_views_take_a_quarter_of_the_addresses, .only = ON_FAKE, JUST_THE_PIECES,
          .environment = FEW_ADDRESSES) {
    Pieces pieces = newPieces(NULL);
    showPairs(&pieces, 3 * PAIRS_IN_A_QUARTER);
    CHECK_EQ(pairsMapped(), PAIRS_IN_A_QUARTER + 2);
    checkNothingLeft(&pieces);
}

TEST_WITH(only_so_many_unused_views_are_kept, .only = ON_FAKE, .config = "limit=64MiB", .environment = COUNTABLE) {
    enum { MOST_UNUSED = 64 };
    Pieces first = newPieces(NULL), second = newPieces(NULL);
    showPairs(&first, MOST_UNUSED * 3 / 4);
    showPairs(&second, MOST_UNUSED * 3 / 4);
    finishDevice();
    showPairs(&second, 1);
    CHECK_EQ(pairsMapped(), MOST_UNUSED);
}

/* A block in a view of two of the last pieces. */
static void *allocateInLastPair(Pieces *pieces, aclrtStream stream) {
    giveUp(pieces, PIECES - 4);
    giveUp(pieces, PIECES - 2);
    return allocate(2 * GRANULE, stream);
}

static void takeLastPair(Pieces *pieces) {
    take(pieces, PIECES - 4);
    take(pieces, PIECES - 2);
}

TEST_WITH(a_view_waits_for_every_stream_that_has_used_it, .only = ON_FAKE, JUST_THE_PIECES,
          .environment = FEW_ADDRESSES) {
    Pieces pieces = newPieces(NULL);
    aclrtStream other = attachedStream(NULL);
    void *view = allocateInLastPair(&pieces, pieces.stream);
    OK(aclallocFree(view, pieces.stream));
    CHECK_EQ(allocate(2 * GRANULE, other), view);
    PendingRead read = holdRead(view, 2 * GRANULE, other, holdStream);
    OK(aclallocFree(view, other));
    showPairs(&pieces, PAIRS_TO_CLOSE_A_VIEW);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_view_that_is_closing_gets_no_new_block, .only = ON_FAKE, JUST_THE_PIECES,
          .environment = FEW_ADDRESSES) {
    Pieces pieces = newPieces(NULL);
    OK(aclallocFree(allocateInLastPair(&pieces, pieces.stream), pieces.stream));
    takeLastPair(&pieces);
    for (size_t i = 0; i < PAIRS_TO_CLOSE_A_VIEW; ++i) showNextPair(&pieces);
    void *block = allocateInLastPair(&pieces, pieces.stream);
    PendingRead read = holdRead(block, 2 * GRANULE, pieces.stream, holdStream);
    OK(aclallocFree(block, pieces.stream));
    takeLastPair(&pieces);
    showNextPair(&pieces);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_view_stays_open_while_it_holds_a_block, .only = ON_FAKE, JUST_THE_PIECES,
          .environment = FEW_ADDRESSES) {
    Pieces pieces = newPieces(NULL);
    void *block = allocateInLastPair(&pieces, pieces.stream);
    showPairs(&pieces, PAIRS_TO_CLOSE_A_VIEW);
    OK(aclallocFree(block, pieces.stream));
    uint64_t memoryCalls = statistic("driver_memory_calls");
    CHECK_EQ(allocate(2 * GRANULE, pieces.stream), block);
    CHECK_EQ(statistic("driver_memory_calls"), memoryCalls);
}

TEST_WITH(a_sleeping_tag_keeps_only_its_own_views_open, .only = ON_FAKE, JUST_THE_PIECES,
          .environment = FEW_ADDRESSES) {
    Pieces sleeper = newPieces("tag=sleeper");
    showPairs(&sleeper, 1);
    OK(aclallocConfigure("limit=64MiB"));
    Pieces runner = newPieces("tag=runner");
    showPairs(&runner, 2);
    OK(aclallocSleep(0, "sleeper", ACLALLOC_SLEEP_DISCARD));
    OK(aclallocConfigure("limit=32MiB"));
    showPairs(&runner, PAIRS_TO_CLOSE_A_VIEW);
    finish(sleeper.stream);
    showPairs(&runner, 1);
    CHECK_EQ(pairsMapped(), PAIRS_IN_A_QUARTER + 2);
    OK(aclallocConfigure("limit=64MiB"));
    OK(aclallocWake(0, "sleeper"));
    CHECK_EQ(pairsMapped(), PAIRS_IN_A_QUARTER + 3);
}
