/* Fails the library's first driver call, then its second, and so on through one long workload, each
 * time in a new process. The workload's own calls to the driver always work. */
#include <sys/mman.h>

#include "graph.h"
#include "pending_read.h"
#include "threads.h"

#define SIZE (2 * GRANULE)
#define MARK_SIZE 8
#define LIMIT "18MiB"

typedef struct Sweep {
    const char *name;
    CUresult code;
    bool isForGood;
    const char *capture; /* NULL leaves the streams unattached */
    bool hasPages;
} Sweep;

static const Sweep sweeps[] = {
    {"once", CUDA_ERROR_UNKNOWN, false, "capture=announced", true},
    {"for_good", CUDA_ERROR_UNKNOWN, true, "capture=announced", true},
    {"out_of_memory", CUDA_ERROR_OUT_OF_MEMORY, false, "capture=detect", true},
    {"unattached_once", CUDA_ERROR_UNKNOWN, false, NULL, true},
    {"unattached_for_good", CUDA_ERROR_UNKNOWN, true, NULL, true},
    {"segments_once", CUDA_ERROR_UNKNOWN, false, "capture=announced", false},
    {"segments_for_good", CUDA_ERROR_UNKNOWN, true, "capture=detect", false},
};
static const char *const sweepNames[] = {"once", "for_good", "out_of_memory", "unattached_once",
                                         "unattached_for_good", "segments_once", "segments_for_good", NULL};

static Sweep sweep;
static uint64_t callsUntilFailure, contextStack, liveBytes;
static bool hasStarted;
static bool *hasFailed; /* shared with the parent */
static unsigned char *readings;

/* The fake never fails the two calls that restore a thread's state. */
static uint64_t callsThatCanFail(void) {
    return CU(fakeCudaCallCount)("any") - CU(fakeCudaCallCount)("cuCtxPopCurrent") -
           CU(fakeCudaCallCount)("cuThreadExchangeStreamCaptureMode");
}

static uint64_t callsBefore;

static void arm(void) {
    callsBefore = callsThatCanFail();
    if (!*hasFailed || sweep.isForGood)
        CU(fakeCudaFailCall)("any", *hasFailed ? 1 : callsUntilFailure, sweep.code, sweep.isForGood);
}

/* Returns whether the call has to be made again. */
static bool disarm(const char *at, const char *call, aclError code) {
    bool wasHit = CU(fakeCudaClearFailures)() > 0;
    *hasFailed |= wasHit;
    if (!*hasFailed) callsUntilFailure -= callsThatCanFail() - callsBefore;
    CU(fakeCudaCheckContextStack)(contextStack);
    hasStarted |= code == ACL_SUCCESS;
    if (code != ACL_SUCCESS) {
        aclError expected = sweep.code == CUDA_ERROR_OUT_OF_MEMORY ? ACL_ERROR_RT_MEMORY_ALLOCATION
                                                                   : ACL_ERROR_RT_DRV_INTERNAL_ERROR;
        checkCode(at, call, code, wasHit ? expected : ACL_SUCCESS);
        checkErrorText(at, sweep.code == CUDA_ERROR_OUT_OF_MEMORY ? "memory" : "CUDA error 999");
        if (hasStarted && statistic("live_bytes") != liveBytes) failAt(at, "a failed %s changed live_bytes", call);
    }
    if (hasStarted && statistic("reserved_bytes") != fakeLedger().physicalBytes[0])
        failAt(at, "after %s the library and the driver count different bytes", call);
    return code != ACL_SUCCESS;
}

/* A call may fail, twice if the driver keeps failing. It must work as soon as the driver does. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        if ((arm(), disarm(HERE, #call, call)) && (arm(), disarm(HERE, #call, call))) OK(call);    \
    } while (0)

typedef struct Block {
    char *address;
    size_t size;
    int mark;
} Block;

/* A mark at the start of each granule shows any page that was lost or shared. */
static Block take(size_t size, aclrtStream stream) {
    static int marks;
    void *address;
    STEP(aclallocMalloc(&address, size, stream));
    liveBytes += size;
    Block block = {address, size, ++marks};
    for (size_t at = 0; at < size; at += GRANULE) fill(block.address + at, MARK_SIZE, block.mark, stream);
    return block;
}

static size_t queueReading(Block block, aclrtStream stream) {
    size_t length = 0;
    for (size_t at = 0; at < block.size; at += GRANULE, length += MARK_SIZE)
        queueCopy(readings + length, block.address + at, MARK_SIZE, stream);
    return length;
}

static void checkMarks(Block block, aclrtStream stream) {
    size_t length = queueReading(block, stream);
    finish(stream);
    CHECK_HOST_BYTES(readings, length, block.mark);
}

static void giveBack(Block block, aclrtStream stream) {
    STEP(aclallocFree(block.address, stream));
    liveBytes -= block.size;
}

static void checkAndGiveBack(Block block, aclrtStream stream) {
    checkMarks(block, stream);
    giveBack(block, stream);
}

static aclrtStream streamFor(const char *settings) {
    aclrtStream stream = newStream();
    if (settings) STEP(aclallocAttach(stream, settings));
    return stream;
}

/* The limit leaves `second` no choice but to take the pages of `first`, and then to wait for them. */
static void growAndBorrow(aclrtStream first, aclrtStream second) {
    checkAndGiveBack(take(4 * SIZE, first), first);
    Block borrowed = take(4 * SIZE, second);
    finish(second);
    size_t length = queueReading(borrowed, second);
    giveBack(borrowed, second);
    Block back = take(4 * SIZE, first);
    finish(first);
    CHECK_HOST_BYTES(readings, length, borrowed.mark);
    STEP(aclallocRecordStream(back.address, second));
    checkMarks(back, second);
    giveBack(back, first);
}

/* Returns a block that is made of scattered pages. */
static Block movePages(aclrtStream stream) {
    Block blocks[4];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(SIZE, stream);
    giveBack(blocks[0], stream);
    giveBack(blocks[2], stream);
    Block moved = take(2 * SIZE, stream);
    checkAndGiveBack(blocks[1], stream);
    checkAndGiveBack(blocks[3], stream);
    return moved;
}

static void sleepAndWake(void) {
    finishDevice();
    STEP(aclallocSleep(0, NULL, ACLALLOC_SLEEP_KEEP));
    CHECK_EQ(statistic("reserved_bytes"), 0);
    STEP(aclallocWake(0, NULL));
}

/* The limit has room for one of the two. They are small, since copying them takes most of the sweep's time. */
static void swapModels(aclrtStream stream) {
    static const char *const names[] = {"read-only", "other"};
    Block weights[COUNT_OF(names)];
    OK(aclallocConfigureTag(names[0], "read_only=on"));
    OK(aclallocConfigure("limit=8MiB"));
    for (size_t turn = 0; turn < 5; turn++) {
        size_t at = turn % COUNT_OF(names);
        STEP(aclallocEnterModel(names[at], turn == at ? ACLALLOC_MODEL_LOADING : 0, ACLALLOC_NO_TIMEOUT));
        if (turn == at) weights[at] = take(SIZE, stream);
        if (turn >= 3) checkAndGiveBack(weights[at], stream);
        else queueReading(weights[at], stream);
        STEP(aclallocLeaveModel(names[at]));
    }
    CHECK_GE(tagStatistic(names[0], "sleep_count"), 1);
    OK(aclallocConfigure("limit=" LIMIT));
}

static void captureAndReplay(aclrtStream stream, aclrtStream other) {
    bool isAnnounced = sweep.capture && strstr(sweep.capture, "announced");
    Block older = take(KiB, stream);
    finish(stream);
    if (isAnnounced) STEP(aclallocBeginCapture(0, 1));
    OK(CU(cuStreamBeginCapture_v2)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    Block scratch = take(SIZE, stream);
    queueCopy(scratch.address, older.address, MARK_SIZE, stream);
    queueCopy(readings, scratch.address, MARK_SIZE, stream);
    giveBack(scratch, stream);
    giveBack(older, stream);
    CUgraph captured;
    CUgraphExec executable;
    OK(CU(cuStreamEndCapture)(stream, &captured));
    if (isAnnounced) STEP(aclallocEndCapture(0, 1));
    OK(CU(cuGraphInstantiateWithFlags)(&executable, captured, 0));
    OK(CU(cuGraphDestroy)(captured));

    STEP(aclallocTrim(0, 0, NULL));
    Block small = take(KiB, stream), large = take(SIZE, stream);
    OK(CU(cuGraphLaunch)(executable, other));
    finish(other);
    CHECK_HOST_BYTES(readings, MARK_SIZE, older.mark);
    checkAndGiveBack(small, stream);
    checkAndGiveBack(large, stream);
    OK(CU(cuGraphExecDestroy)(executable));
    CU(fakeCudaFinishAll)();
    if (isAnnounced) STEP(aclallocReleaseGraphPool(0, 1));
}

static void useTheOtherAllocators(aclrtStream reader) {
    static const char *const settings[] = {"allocator=direct", "allocator=thread_local"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        aclrtStream stream = streamFor(settings[i]);
        Block block = take(GRANULE, stream);
        finish(stream);
        checkAndGiveBack(block, reader);
        STEP(aclallocDetach(stream));
    }
    aclrtStream stream = streamFor("allocator=direct,memory=pinned_host");
    void *pinned;
    STEP(aclallocMalloc(&pinned, KiB, stream));
    STEP(aclallocFree(pinned, stream));
    STEP(aclallocDetach(stream));
}

/* The longer block replaces the first one's range, and the trim unpins its own. */
static void pinAndUnpin(void) {
    aclrtStream stream = streamFor("memory=pinned_host");
    for (size_t size = SIZE; size <= 2 * SIZE; size += SIZE) {
        void *pinned;
        STEP(aclallocMalloc(&pinned, size, stream));
        queueCopy(readings, memset(pinned, 9, MARK_SIZE), MARK_SIZE, stream);
        STEP(aclallocFree(pinned, stream));
        finish(stream);
        CHECK_HOST_BYTES(readings, MARK_SIZE, 9);
    }
    STEP(aclallocDetach(stream));
}

static void enterAndLeaveTheHeadroom(aclrtStream first, aclrtStream second) {
    STEP(aclallocConfigure("headroom=100%"));
    giveBack(take(SIZE, first), first);
    checkAndGiveBack(take(SIZE, second), second);
    OK(aclallocConfigure("headroom=0"));
}

static void checkNothingLeaked(void) {
    CHECK_ALL_RETURNED();
    CHECK_ALL_UNPINNED();
    FakeCudaLedger ledger = fakeLedger();
    CHECK_EQ(ledger.physicalBytes[0], 0);
    CHECK_EQ(ledger.allocations, 0);
    CHECK_EQ(ledger.handles, 0);
    CHECK_EQ(ledger.mappings, 0);
    CHECK_EQ(ledger.userObjects, 0);
    CHECK_EQ(ledger.hostAllocations, 1); /* the readings */
    CHECK_EQ(ledger.reservations, sweep.hasPages);
    checkFakeDriver();
}

static void runWorkload(void) {
    useCudaDevice(0);
    readings = pinnedBuffer(KiB);
    contextStack = CU(fakeCudaMarkContextStack)();
    aclrtStream first = streamFor(sweep.capture), second = streamFor(sweep.capture);
    Block kept = take(KiB, first);
    growAndBorrow(first, second);
    if (sweep.hasPages) {
        OK(aclallocPushTag("moved"));
        Block moved = movePages(first);
        OK(aclallocPopTag());
        sleepAndWake();
        checkAndGiveBack(moved, first);
        swapModels(first);
    }
    STEP(aclallocTrim(0, SIZE, NULL));
    captureAndReplay(first, second);
    useTheOtherAllocators(second);
    if (sweep.capture && sweep.hasPages) {
        pinAndUnpin();
        enterAndLeaveTheHeadroom(first, second);
    }
    checkAndGiveBack(kept, first);
    STEP(aclallocDetach(first));
    STEP(aclallocDetach(second));
    STEP(aclallocTrim(0, 0, NULL));
    CU(fakeCudaFinishAll)(); /* the driver reports the end of what that trim has released */
    if (!*hasFailed) CHECK_EQ(statistic("stitched_count") > 0, sweep.hasPages);
    checkNothingLeaked();
}

TEST_WITH(every_driver_call_may_fail, .only = ON_FAKE, .variants = sweepNames, .config = "limit=" LIMIT,
          .environment = "FAKE_CUDA_DIRTY=off ACLALLOC_LOG=off", .timeoutSeconds = 600) {
    for (size_t i = 0; i < COUNT_OF(sweeps); i++)
        if (strcmp(sweeps[i].name, testVariant()) == 0) sweep = sweeps[i];
    if (!sweep.hasPages) OK(aclallocConfigure("vmm=off"));
    hasFailed = mmap(NULL, sizeof *hasFailed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(hasFailed != MAP_FAILED);
    uint64_t nth = 0;
    do {
        *hasFailed = false;
        callsUntilFailure = ++nth;
        int status = statusOfForkedChild(runWorkload);
        if (status != 0) FAIL("wait status %#x when call %llu fails", (unsigned)status, (unsigned long long)nth);
    } while (*hasFailed);
    CHECK_GE(nth, 100);
}
