/* What sleeps with a model, when, and at what cost. */
#include "models.h"

#include "graph.h"
#include "pending_read.h"

TEST_WITH(the_least_recently_used_model_makes_room, .config = ROOM_FOR_TWO) {
    aclrtStream stream = attachedStream(NULL);
    Model a = loadModel("a", stream), b = loadModel("b", stream);
    serve(a, stream);
    Model c = loadModel("c", stream);
    CHECK(!isAsleep(a) && isAsleep(b) && !isAsleep(c));
    serve(b, stream);
    CHECK(isAsleep(a) && !isAsleep(b) && !isAsleep(c));
    OK(aclallocFree(allocateFilled(2 * MODEL_SIZE, NEW_BYTE, stream), stream));
    serve(a, stream);
    serve(b, stream);
    serve(c, stream);
    CHECK_EQ(tagStatistic("b", "sleep_count"), 2);
    CHECK_EQ(tagStatistic("b", "wake_count"), 2);
    CHECK_EQ(tagStatistic("b", "saved_bytes"), 2 * MODEL_SIZE);
    CHECK_EQ(tagStatistic("b", "restored_bytes"), 2 * MODEL_SIZE);
    CHECK_GE(tagStatistic("b", "waited_ns"), 1);
    CHECK_EQ(statistic("sleep_count"), statistic("wake_count") + 1);
    CHECK_EQ(statistic("failed_count"), 0);
}

TEST_WITH(a_result_stays_awake_and_counts_for_its_model, .config = ROOM_FOR_ONE) {
    aclrtStream stream = attachedStream(NULL);
    Model a = loadModel("a", stream);
    enter(a);
    void *result = allocateFilled(KiB, NEW_BYTE, stream);
    leave(a);
    OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
    CHECK_BYTES(result, KiB, NEW_BYTE, stream);
    serve(a, stream);
    loadModel("b", stream);
    CHECK_BYTES(result, KiB, NEW_BYTE, stream);
    CHECK_EQ(tagStatistic("a", "live_bytes"), MODEL_SIZE + KiB);
    CHECK_EQ(tagStatistic("a", "asleep_bytes"), MODEL_SIZE);
}

TEST_WITH(what_is_made_outside_models_stays_awake, .config = ROOM_FOR_ONE) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocEnterModel("a", ACLALLOC_MODEL_LOADING, 0));
    Model a = {"a", allocateFilled(MODEL_SIZE, 1, stream), 1};
    OK(aclallocEnterModel(NULL, 0, 0));
    void *shared = allocateFilled(KiB, NEW_BYTE, stream);
    OK(aclallocLeaveModel(NULL));
    leave(a);
    loadModel("b", stream);
    CHECK(isAsleep(a));
    CHECK_BYTES(shared, KiB, NEW_BYTE, stream);
}

TEST_WITH(a_tag_inside_a_model_counts_for_both, FOR_EACH_ALLOCATOR) {
    aclrtStream stream = attachedStream(testVariant());
    void *refused;
    OK(aclallocConfigureTag("model", "budget=1000"));
    OK(aclallocConfigureTag("small", "budget=100"));
    OK(aclallocPushTag("outer"));
    OK(aclallocEnterModel("model", ACLALLOC_MODEL_ACTIVE, 0));
    allocate(1, stream);
    OK(aclallocPushTag("small"));
    OK(aclallocFree(allocate(100, stream), stream));
    void *block = allocate(100, stream);
    FAILS(aclallocMalloc(&refused, 1, stream), ACL_ERROR_RT_MEMORY_ALLOCATION, "tag \"small\"");
    OK(aclallocPushTag("inner"));
    allocate(800, stream);
    FAILS(aclallocMalloc(&refused, 100, stream), ACL_ERROR_RT_MEMORY_ALLOCATION, "budget is 1000");
    CHECK_EQ(tagStatistic("model", "live_bytes"), 901);
    CHECK_EQ(tagStatistic("model", "alloc_count"), 4);
    CHECK_EQ(tagStatistic("outer", "live_bytes"), 1);
    CHECK_EQ(tagStatistic("small", "live_bytes"), 100);
    CHECK_EQ(tagStatistic("inner", "peak_live_bytes"), 800);
    OK(aclallocFree(block, stream));
    CHECK_EQ(tagStatistic("model", "live_bytes") + tagStatistic("small", "live_bytes"), 801);
}

TEST_WITH(a_tag_sleeps_with_no_part_of_an_active_model, .config = ROOM_FOR_TWO) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocPushTag("weights"));
    Model a = loadModel("a", stream);
    OK(aclallocPopTag());
    OK(aclallocSleep(0, "weights", ACLALLOC_SLEEP_KEEP));
    enter(a);
    CHECK(!isAsleep(a));
    INVALID(aclallocSleep(0, "weights", ACLALLOC_SLEEP_KEEP), "active");
    OK(aclallocPushTag("scratch"));
    allocate(KiB, stream);
    OK(aclallocPopTag());
    OK(aclallocSleep(0, "scratch", ACLALLOC_SLEEP_KEEP));
    CHECK_BYTES(a.weights, MODEL_SIZE, a.byte, stream);
}

static const char *const readers[] = {"attached", "other", "recorded", "unattached", NULL};

TEST_WITH(a_sleep_comes_after_the_work_that_was_given_inside, .config = ROOM_FOR_ONE, .variants = readers) {
    if (runningOn(ON_CUDA)) useCudaDevice(0);
    aclrtStream stream = attachedStream(NULL), reader = testVariant() == readers[0] ? stream : newStream();
    if (testVariant() == readers[1]) OK(aclallocAttach(reader, NULL));
    Model a = loadModel("a", stream);
    finish(stream);
    enter(a);
    if (testVariant() == readers[2]) OK(aclallocRecordStream(a.weights, reader));
    if (testVariant() == readers[3]) allocate(KiB, reader);
    PendingRead read = holdRead(a.weights, MODEL_SIZE, reader, holdStreamBriefly);
    leave(a);
    loadModel("b", attachedStream(NULL));
    CHECK(gateIsOpen(read.gate));
    CHECK_READ_OLD_BYTES(read);
    a.byte = OLD_BYTE;
    serve(a, stream);
}

static const char *const captured[] = {"recorded", "freed", NULL};

/* No event can be put behind the work that such a stream had before its capture. */
TEST_WITH(a_model_stays_awake_while_an_unknown_stream_that_used_it_is_captured, .only = ON_FAKE,
          .config = ROOM_FOR_ONE, .variants = captured) {
    useCudaDevice(0);
    aclrtStream stream = attachedStream(NULL), reader = newStream();
    Model a = loadModel("a", stream);
    finish(stream);
    enter(a);
    OK(aclallocRecordStream(a.weights, reader));
    PendingRead read = holdRead(a.weights, MODEL_SIZE, reader, holdStream);
    leave(a);
    CUgraph graph;
    void *refused;
    OK(CU(cuStreamBeginCapture_v2)(reader, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (testVariant() == captured[1]) OK(aclallocFree(a.weights, reader));
    FAILS(aclallocMalloc(&refused, MODEL_SIZE, stream), ACL_ERROR_RT_MEMORY_ALLOCATION, "cannot sleep");
    OK(CU(cuStreamEndCapture)(reader, &graph));
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_sleep_waits_for_no_later_work, .only = ON_HOST | ON_FAKE, .config = ROOM_FOR_TWO) {
    aclrtStream shared = attachedStream(NULL), other = attachedStream(NULL);
    Model a = loadModel("a", shared), b = loadModel("b", shared);
    enter(b);
    PendingRead read = holdRead(b.weights, MODEL_SIZE, shared, holdStream);
    leave(b);
    Model c = loadModel("c", other);
    serve(c, other);
    CHECK(isAsleep(a) && !gateIsOpen(read.gate));
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_models_graphs_sleep_with_it_and_a_capture_makes_room, FOR_EACH_CAPTURE, .config = "limit=24MiB") {
    aclrtStream stream = capturableStream("");
    void *result = pinnedBuffer(MODEL_SIZE);
    Model b = loadModel("b", stream), a = loadModel("a", stream);
    /* Nothing tells when the work on an unattached stream has ended, short of a wait that spoils the capture. */
    if (testVariant() == captureWays[2]) OK(aclallocSleep(0, "b", ACLALLOC_SLEEP_KEEP));
    enter(a);
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void *scratch = allocate(MODEL_SIZE + GRANULE, stream);
    queueCopy(scratch, a.weights, MODEL_SIZE, stream);
    queueCopy(result, scratch, MODEL_SIZE, stream);
    OK(aclallocFree(scratch, stream));
    Graph graph = endCapture(stream, 1);
    leave(a);
    serve(b, stream);
    CHECK_EQ(tagStatistic("a", "reserved_bytes"), 0);
    enter(a);
    replay(graph, stream);
    leave(a);
    serve(b, stream);
    CHECK_HOST_BYTES(result, MODEL_SIZE, 'a');
}

TEST_WITH(a_read_only_model_keeps_what_its_graph_has_written, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    void *input = allocate(KiB, stream);
    OK(aclallocConfigureTag("a", "read_only=on"));
    Model a = loadModel("a", stream);
    enter(a);
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void *output = allocate(KiB, stream);
    queueCopy(output, input, KiB, stream);
    Graph graph = endCapture(stream, 1);
    for (int byte = 1; byte <= 2; byte++) {
        fill(input, KiB, byte, stream);
        replay(graph, stream);
        leave(a);
        OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
        enter(a);
        CHECK_BYTES(output, KiB, byte, stream);
    }
    CHECK_LE(tagStatistic("a", "saved_bytes"), MODEL_SIZE + 2 * GRANULE);
}

TEST_WITH(later_swaps_pin_nothing_and_a_read_only_model_is_saved_once, .config = ROOM_FOR_ONE) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocConfigureTag("fixed", "read_only=on"));
    Model fixed = loadModel("fixed", stream), changing = loadModel("changing", stream);
    uint64_t pinnings = 0;
    for (int cycle = 0; cycle < 4; cycle++) {
        serve(fixed, stream);
        serve(changing, stream);
        enter(changing);
        fill(changing.weights, MODEL_SIZE, ++changing.byte, stream);
        leave(changing);
        if (cycle == 0) pinnings = statistic("pin_count");
    }
    CHECK(pinnings > 0 && statistic("pin_count") == pinnings);
    CHECK_EQ(tagStatistic("fixed", "sleep_count"), 5);
    CHECK_EQ(tagStatistic("fixed", "saved_bytes"), MODEL_SIZE);

    OK(aclallocEnterModel("fixed", ACLALLOC_MODEL_LOADING, ACLALLOC_NO_TIMEOUT));
    fill(fixed.weights, MODEL_SIZE, ++fixed.byte, stream);
    leave(fixed);
    serve(changing, stream);
    serve(fixed, stream);
    OK(aclallocConfigureTag("fixed", "read_only=off"));
    enter(fixed);
    fill(fixed.weights, MODEL_SIZE, ++fixed.byte, stream);
    leave(fixed);
    OK(aclallocConfigureTag("fixed", "read_only=on"));
    serve(changing, stream);
    serve(fixed, stream);
}

TEST_WITH(a_wake_maps_the_next_piece_while_the_last_is_copied, .only = ON_FAKE,
          .environment = "FAKE_CUDA_PROGRESS=on_wait FAKE_CUDA_DIRTY=off") {
    aclrtStream stream = attachedStream("tag=large");
    allocate(96 * MiB, stream);
    OK(aclallocSleep(0, "large", ACLALLOC_SLEEP_KEEP));
    CU(fakeCudaResetCallCounts)();
    CU(fakeCudaFailCall)("cuMemSetAccess", 2, CUDA_ERROR_UNKNOWN, false);
    FAILS(aclallocWake(0, "large"), ACL_ERROR_RT_DRV_INTERNAL_ERROR, "cuMemSetAccess");
    CHECK_GE(CU(fakeCudaCallCount)("cuMemcpyAsync"), 1);
    CU(fakeCudaResetCallCounts)();
    OK(aclallocWake(0, "large"));
    CHECK_EQ(CU(fakeCudaCallCount)("wait"), 1);
}

static const char *const contents[] = {"kept", "discarded", NULL};

/* The driver keeps failing, so the model can neither finish falling asleep nor get up again. */
TEST_WITH(a_sleep_that_fails_halfway_keeps_no_room_from_the_next_request, .only = ON_FAKE, .config = ROOM_FOR_ONE,
          .variants = contents) {
    aclrtStream stream = attachedStream(NULL);
    bool isKept = testVariant() == contents[0];
    Model a = loadModel("a", stream);
    for (uint64_t nth = 1, hits = 1; hits > 0; nth++) {
        finish(stream);
        CU(fakeCudaFailCall)("any", nth, CUDA_ERROR_UNKNOWN, true);
        aclError code = aclallocSleep(0, "a", isKept ? ACLALLOC_SLEEP_KEEP : ACLALLOC_SLEEP_DISCARD);
        hits = CU(fakeCudaClearFailures)();
        CHECK(hits > 0 || code == ACL_SUCCESS);
        OK(aclallocFree(allocate(MODEL_SIZE, stream), stream));
        enter(a);
        if (isKept) serve(a, stream);
        leave(a);
    }
}

static const char *const sequels[] = {"another sleep", "a pinned block", "a reset", NULL};

/* The backup is kept while its copies may be running. */
TEST_WITH(the_backup_of_a_sleep_that_failed_is_given_up, .only = ON_FAKE, .config = "pinned_limit=8MiB",
          .variants = sequels) {
    useCudaDevice(0);
    aclrtStream stream = attachedStream(NULL);
    Model a = loadModel("a", stream);
    finish(stream);
    CU(fakeCudaFailCall)("cuStreamSynchronize", 1, CUDA_ERROR_UNKNOWN, true);
    FAILS(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP), ACL_ERROR_RT_DRV_INTERNAL_ERROR, "cuStreamSynchronize");
    CU(fakeCudaClearFailures)();
    CHECK_EQ(statistic("pinned_live_bytes"), MODEL_SIZE);
    if (testVariant() == sequels[0]) {
        OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
        serve(a, stream);
    } else if (testVariant() == sequels[1]) {
        allocate(MODEL_SIZE, attachedStream("memory=pinned_host"));
    } else {
        OK(CU(cuDevicePrimaryCtxReset_v2)(0));
        CU(fakeCudaResetCallCounts)();
        trim(0);
        CHECK_EQ(statistic("pinned_live_bytes"), 0);
        CHECK_EQ(CU(fakeCudaCallCount)("cuStreamCreate") + CU(fakeCudaCallCount)("cuStreamSynchronize"), 0);
    }
}

TEST_WITH(a_pinned_model_stays_awake_and_a_discarded_one_is_not_saved, .config = ROOM_FOR_TWO) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocConfigureTag("a", "pinned=on"));
    OK(aclallocConfigureTag("b", "discard=on"));
    Model a = loadModel("a", stream), b = loadModel("b", stream), c = loadModel("c", stream);
    CHECK(!isAsleep(a) && isAsleep(b));
    CHECK_EQ(statistic("saved_bytes"), 0);
    INVALID(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP), "pinned");
    OK(aclallocConfigureTag("a", "pinned=off"));
    enter(b);
    CHECK(isAsleep(a) && !isAsleep(c));
    INVALID(aclallocSleep(0, "b", ACLALLOC_SLEEP_KEEP), "active");
    INVALID(aclallocSleep(0, NULL, ACLALLOC_SLEEP_KEEP), "active");
    leave(b);
    OK(aclallocSleep(0, NULL, ACLALLOC_SLEEP_KEEP));
    serve(a, stream);
}

static const char *const kinds[] = {"read_only=on", "read_only=off", NULL};

TEST_WITH(a_dropped_model_leaves_nothing_on_the_host, .config = ROOM_FOR_ONE, .variants = kinds) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocConfigureTag("a", testVariant()));
    Model a = loadModel("a", stream), b = loadModel("b", stream);
    serve(a, stream);
    OK(aclallocFree(a.weights, stream));
    OK(aclallocFree(b.weights, stream));
    CHECK_ALL_RETURNED();
    CHECK_EQ(statistic("pinned_reserved_bytes"), 0);
}

/* A read-only model has its backup while it is awake too. */
static const char *const dropped[] = {"asleep", "awake", NULL};

static void dropModelWithBackup(void) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocConfigureTag("a", "read_only=on"));
    Model a = loadModel("a", stream);
    OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
    if (testVariant() == dropped[1]) serve(a, stream);
    OK(aclallocFree(a.weights, stream));
}

TEST_WITH(a_dropped_models_backup_makes_way_at_the_pinned_limit, .config = "pinned_limit=8MiB", .variants = dropped) {
    dropModelWithBackup();
    allocate(MODEL_SIZE, attachedStream("memory=pinned_host"));
}

TEST_WITH(a_dropped_models_backup_goes_when_it_is_idle, .config = "idle_release=2ms", .variants = dropped) {
    dropModelWithBackup();
    while (statistic("pinned_reserved_bytes") > 0) sleepMilliseconds(1);
}

TEST_WITH(a_model_larger_than_the_card_fails_alone, .config = ROOM_FOR_TWO) {
    aclrtStream stream = attachedStream(NULL);
    Model a = loadModel("a", stream), b = loadModel("b", stream);
    void *refused;
    OK(aclallocEnterModel("huge", ACLALLOC_MODEL_LOADING, 0));
    OUT_OF_MEMORY(aclallocMalloc(&refused, 3 * MODEL_SIZE, stream));
    OK(aclallocLeaveModel("huge"));
    CHECK_EQ(statistic("sleep_count"), 0);

    OK(aclallocSleep(0, "a", ACLALLOC_SLEEP_KEEP));
    OK(aclallocConfigure("limit=6MiB"));
    FAILS(aclallocEnterModel("a", 0, ACLALLOC_NO_TIMEOUT), ACL_ERROR_RT_MEMORY_ALLOCATION, "\"a\" cannot wake");
    serve(b, stream);
    OK(aclallocConfigure(ROOM_FOR_ONE));
    serve(a, stream);
}

TEST_WITH(a_model_with_no_room_on_the_host_stays_awake, .config = ROOM_FOR_ONE ",pinned_limit=8MiB") {
    aclrtStream stream = attachedStream(NULL);
    Model a = loadModel("a", stream), b = loadModel("b", stream);
    FAILS(aclallocEnterModel("a", 0, ACLALLOC_NO_TIMEOUT), ACL_ERROR_RT_MEMORY_ALLOCATION, "pinned_limit");
    serve(b, stream);
    OK(aclallocConfigure("pinned_limit=none"));
    serve(a, stream);
    serve(b, stream);
}

TEST_WITH(a_fault_on_the_gpu_lists_what_was_asleep, .only = ON_FAKE, .config = ROOM_FOR_ONE) {
    aclrtStream stream = attachedStream(NULL);
    loadModel("a", stream);
    loadModel("b", stream);
    CU(fakeCudaRaiseStickyError)(0, CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(aclrtSynchronizeStream(stream), ACL_ERROR_RT_DRV_INTERNAL_ERROR, "asleep at the time: model \"a\";");
}

TEST(bad_calls_on_models_change_nothing) {
    uint64_t handle;
    bool answer;
    INVALID(aclallocEnterModel("", 0, 0), "1 to 255");
    INVALID(aclallocEnterModel("a", 2, 0), "flags");
    INVALID(aclallocLeaveModel("a"), "innermost");
    INVALID(aclallocPrefetchModel(NULL), "NULL");
    INVALID(aclallocConfigure("read_only=on"), "aclallocConfigureTag");
    OK(aclallocEnterModel("a", 0, 0));
    INVALID(aclallocPopTag(), "innermost");
    INVALID(aclallocLeaveModel("b"), "innermost");
    OK(aclallocLeaveModel("a"));
    OK(aclallocRequestModel(&handle, "a", 0, 0));
    OK(aclallocReleaseScope(handle));
    INVALID(aclallocReleaseScope(handle), "released");
    INVALID(aclallocAwaitModel(handle, 0, &answer), "released");
}
