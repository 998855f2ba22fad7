/* Memory that a captured graph uses stays with it, and no call spoils a capture. */
#include "graph.h"
#include "pending_read.h"
#include "threads.h"

#define SIZE (4 * MiB)
#define GLOBAL CU_STREAM_CAPTURE_MODE_GLOBAL
#define GRAPH_BYTE 0x47

static void *scribble(size_t size, aclrtStream stream) {
    void *scratch = allocateFilled(size, GRAPH_BYTE, stream);
    OK(aclallocFree(scratch, stream));
    return scratch;
}

/* Takes whatever the pool will give, and expects a replay to leave it alone. */
static void checkReplayHarmsNobody(Graph graph, aclrtStream stream) {
    for (int round = 0; round < 2; round++) {
        void *blocks[4];
        for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = allocateFilled(SIZE, NEW_BYTE, stream);
        replay(graph, stream);
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            CHECK_BYTES(blocks[i], SIZE, NEW_BYTE, stream);
            OK(aclallocFree(blocks[i], stream));
        }
        trim(0);
    }
}

static void allocateAndTrim(void *stream) {
    useCudaDevice(0);
    scribble(3 * SIZE, stream);
    scribble(SIZE, CU_STREAM_LEGACY);
    trim(0);
}

TEST_WITH(no_call_on_any_thread_spoils_a_capture, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    for (CUstreamCaptureMode mode = GLOBAL; mode <= CU_STREAM_CAPTURE_MODE_THREAD_LOCAL; mode++) {
        void *recorded = allocate(SIZE, other);
        OK(aclallocRecordStream(recorded, stream));
        scribble(SIZE, stream);
        beginCapture(stream, 1, mode);
        scribble(5 * SIZE, stream);
        scribble(100, stream);
        OK(aclallocFree(recorded, other));
        onNewThread(allocateAndTrim, other);
        trim(0);
        Graph graph = endCapture(stream, 1);
        replay(graph, other);
        finish(other);
        destroyGraph(graph);
        CHECK_ALL_RETURNED();
    }
}

TEST_WITH(scratch_stays_with_its_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    beginCapture(stream, 1, GLOBAL);
    void *first = scribble(SIZE, stream);
    CHECK_EQ(scribble(SIZE, stream), first);
    Graph graph = endCapture(stream, 1);
    checkReplayHarmsNobody(graph, stream);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_capture_finds_the_idle_memory_of_a_full_pool, FOR_EACH_CAPTURE) {
    OK(aclallocConfigure("limit=128MiB"));
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    scribble(128 * MiB, other);
    finish(other);
    scribble(2 * MiB, stream);
    finish(stream);
    beginCapture(stream, 1, GLOBAL);
    scribble(64 * MiB, stream);
    destroyGraph(endCapture(stream, 1));
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_free_in_an_announced_capture_strands_none_of_its_streams_cache, .only = ON_CUDA,
          .config = "limit=128MiB") {
    aclrtStream stream = capturableStream("");
    void *older = allocate(2 * MiB, stream);
    scribble(126 * MiB, stream);
    finish(stream);
    beginCapture(stream, 1, GLOBAL);
    OK(aclallocFree(older, stream));
    scribble(64 * MiB, stream);
    destroyGraph(endCapture(stream, 1));
    CHECK_ALL_RETURNED();
}

TEST_WITH(the_legacy_stream_hoards_nothing_that_an_unannounced_capture_needs, .only = ON_CUDA,
          .config = "limit=128MiB") {
    aclrtStream other = capturableStream("");
    CUstream blocking;
    OK(CU(cuStreamCreate)(&blocking, 0));
    scribble(128 * MiB, other);
    finish(other);
    scribble(2 * MiB, CU_STREAM_LEGACY);
    finish(CU_STREAM_LEGACY);
    OK(CU(cuStreamBeginCapture_v2)(blocking, GLOBAL));
    scribble(64 * MiB, blocking);
    CUgraph graph;
    OK(CU(cuStreamEndCapture)(blocking, &graph));
    OK(CU(cuGraphDestroy)(graph));
}

TEST_WITH(an_older_block_that_is_freed_in_a_capture_stays_with_the_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    void *older = allocate(SIZE, stream);
    beginCapture(stream, 1, GLOBAL);
    fill(older, SIZE, GRAPH_BYTE, stream);
    OK(aclallocFree(older, stream));
    Graph graph = endCapture(stream, 1);
    CHECK_EQ(statistic("live_bytes"), 0);
    checkReplayHarmsNobody(graph, stream);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_block_that_is_freed_after_the_capture_stays_with_the_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    void *recorded = allocate(SIZE, other);
    beginCapture(stream, 1, GLOBAL);
    void *result = allocateFilled(SIZE, GRAPH_BYTE, stream);
    OK(aclallocRecordStream(recorded, stream));
    fill(recorded, SIZE, GRAPH_BYTE, stream);
    Graph graph = endCapture(stream, 1);
    OK(aclallocFree(result, stream));
    OK(aclallocFree(recorded, other));
    checkReplayHarmsNobody(graph, stream);
    checkReplayHarmsNobody(graph, other);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(work_from_before_the_capture_outlasts_the_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    void *older = allocate(SIZE, stream);
    PendingRead read = holdRead(older, SIZE, stream, holdStream);
    beginCapture(stream, 1, GLOBAL);
    OK(aclallocFree(older, stream));
    Graph graph = endCapture(stream, 1);
    if (capturesAreAnnounced()) OK(aclallocReleaseGraphPool(0, 1));
    OK(CU(cuGraphExecDestroy)(graph.executable));
    sleepMilliseconds(50);
    CHECK(!overlap(allocateAndOverwrite(SIZE, other), SIZE, older, SIZE));
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_graph_takes_no_memory_with_work_pending, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    void *older = allocate(SIZE, stream);
    PendingRead read = holdRead(older, SIZE, stream, holdStream);
    OK(aclallocFree(older, stream));
    beginCapture(stream, 1, GLOBAL);
    scribble(SIZE, stream);
    replay(endCapture(stream, 1), other);
    finish(other);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_launch_outlasts_its_released_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    beginCapture(stream, 1, GLOBAL);
    scribble(SIZE, stream);
    Graph graph = endCapture(stream, 1);
    Gate *gate = holdStream(stream);
    replay(graph, stream);
    if (capturesAreAnnounced()) OK(aclallocReleaseGraphPool(0, 1));
    OK(CU(cuGraphExecDestroy)(graph.executable));
    trim(0);
    void *block = allocateAndOverwrite(SIZE, other);
    openGate(gate);
    finish(stream);
    CHECK_BYTES(block, SIZE, NEW_BYTE, other);
}

TEST_WITH(only_a_stream_that_joins_allocates_for_the_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), side = capturableStream(""), apart = capturableStream("");
    beginCapture(stream, 1, GLOBAL);
    join(stream, side);
    scribble(SIZE, side);
    scribble(2 * SIZE, apart);
    join(side, stream);
    Graph graph = endCapture(stream, 1);
    trim(0);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    checkReplayHarmsNobody(graph, side);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_block_that_a_side_stream_uses_is_not_reused_in_the_capture, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), side = capturableStream("");
    void *copy = pinnedBuffer(SIZE);
    beginCapture(stream, 1, GLOBAL);
    void *shared = allocateFilled(SIZE, OLD_BYTE, stream);
    join(stream, side);
    OK(aclallocRecordStream(shared, side));
    queueCopy(copy, shared, SIZE, side);
    OK(aclallocFree(shared, stream));
    CHECK(!overlap(scribble(SIZE, stream), SIZE, shared, SIZE));
    join(side, stream);
    Graph graph = endCapture(stream, 1);
    replay(graph, stream);
    finish(stream);
    CHECK_HOST_BYTES(copy, SIZE, OLD_BYTE);
    if (capturesAreAnnounced()) {
        trim(0);
        CHECK_EQ(statistic("pending_bytes"), 0);
    }
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_result_outlives_its_graph, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), reader = capturableStream("");
    beginCapture(stream, 1, GLOBAL);
    void *result = allocateFilled(SIZE, GRAPH_BYTE, stream);
    scribble(SIZE, stream);
    Graph graph = endCapture(stream, 1);
    replay(graph, reader);
    finish(reader);
    destroyGraph(graph);
    trim(0);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    CHECK_BYTES(result, SIZE, GRAPH_BYTE, reader);
    /* PyTorch frees on the stream of the capture, whichever stream has read the result. */
    PendingRead read = holdRead(result, SIZE, reader, holdStream);
    OK(aclallocFree(result, isRegistered(reader) ? stream : reader));
    allocateAndOverwrite(SIZE, stream);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_capture_at_the_limit_fails_cleanly, FOR_EACH_CAPTURE, .config = "limit=8MiB") {
    aclrtStream stream = capturableStream(""), other = capturableStream("");
    void *refused, *older = allocate(2 * SIZE, other);
    PendingRead read = holdRead(older, SIZE, other, holdStreamBriefly);
    OK(aclallocFree(older, other));
    beginCapture(stream, 1, GLOBAL);
    void *block = allocateFilled(2 * SIZE, GRAPH_BYTE, stream);
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE, stream));
    OK(aclallocFree(block, stream));
    Graph graph = endCapture(stream, 1);
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE, other));
    replay(graph, stream);
    CHECK_READ_OLD_BYTES(read);
    destroyGraph(graph);
    allocate(2 * SIZE, other);
}

TEST_WITH(moved_pages_stay_mapped_for_a_graph, FOR_EACH_CAPTURE, .config = "limit=32MiB") {
    aclrtStream stream = capturableStream("");
    void *blocks[8];
    beginCapture(stream, 1, GLOBAL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = allocateFilled(SIZE, (int)i, stream);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2) OK(aclallocFree(blocks[i], stream));
    scribble(4 * SIZE, stream);
    Graph graph = endCapture(stream, 1);
    CHECK_EQ(statistic("stitched_count"), 1);
    trim(0);
    replay(graph, stream);
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2) CHECK_BYTES(blocks[i], SIZE, (int)i, stream);
}

TEST_WITH(the_other_allocators_keep_a_graphs_blocks_too, FOR_EACH_CAPTURE) {
    static const char *const allocators[] = {"allocator=direct", "allocator=thread_local"};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        aclrtStream stream = capturableStream(allocators[i]);
        void *older = allocate(KiB, stream);
        beginCapture(stream, 1, GLOBAL);
        void *result = allocateFilled(SIZE, GRAPH_BYTE, stream);
        scribble(SIZE, stream);
        fill(older, KiB, GRAPH_BYTE, stream);
        OK(aclallocFree(older, stream));
        Graph graph = endCapture(stream, 1);
        OK(aclallocFree(result, stream));
        void *small = allocateFilled(KiB, NEW_BYTE, stream);
        checkReplayHarmsNobody(graph, stream);
        CHECK_BYTES(small, KiB, NEW_BYTE, stream);
        OK(aclallocFree(small, stream));
        destroyGraph(graph);
        CHECK_ALL_RETURNED();
    }
}

TEST_WITH(the_callbacks_serve_a_capture, .only = ON_CUDA) {
    aclrtStream stream = capturableStream("");
    Registration pool = registrationOf(stream);
    aclrtAllocatorBlock older = pool.alloc(pool.obj, SIZE);
    beginCapture(stream, 1, GLOBAL);
    aclrtAllocatorBlock scratch = pool.alloc(pool.obj, SIZE);
    void *address = pool.getAddr(scratch);
    fill(address, SIZE, GRAPH_BYTE, stream);
    fill(pool.getAddr(older), SIZE, GRAPH_BYTE, stream);
    pool.free(pool.obj, older);
    pool.free(pool.obj, scratch);
    scratch = pool.alloc(pool.obj, SIZE);
    CHECK_EQ(pool.getAddr(scratch), address);
    Graph graph = endCapture(stream, 1);
    pool.free(pool.obj, scratch);
    checkReplayHarmsNobody(graph, stream);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(graphs_share_a_pool_until_the_last_is_released, .only = ON_CUDA) {
    aclrtStream stream = capturableStream("");
    Graph graphs[3];
    void *scratch[3];
    for (uint64_t i = 0; i < 3; i++) {
        beginCapture(stream, i / 2, GLOBAL);
        scratch[i] = scribble(SIZE, stream);
        graphs[i] = endCapture(stream, i / 2);
    }
    CHECK(scratch[0] == scratch[1] && scratch[1] != scratch[2]);
    destroyGraph(graphs[0]);
    destroyGraph(graphs[2]);
    checkReplayHarmsNobody(graphs[1], stream);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    destroyGraph(graphs[1]);
    CHECK_ALL_RETURNED();
    INVALID(aclallocReleaseGraphPool(0, 0), "released");
    INVALID(aclallocEndCapture(0, 7), "has begun");
}

TEST_WITH(an_announced_graph_gets_its_streams_cache, .only = ON_CUDA, .config = "limit=4MiB") {
    aclrtStream stream = capturableStream("");
    void *cached = scribble(SIZE, stream);
    beginCapture(stream, 1, GLOBAL);
    CHECK_EQ(scribble(SIZE, stream), cached);
    endCapture(stream, 1);
}

TEST_WITH(a_stream_can_be_attached_while_it_captures, .only = ON_CUDA) {
    useCudaDevice(0);
    aclrtStream stream = newStream();
    beginCapture(stream, 1, GLOBAL);
    OK(aclallocAttach(stream, NULL));
    scribble(SIZE, stream);
    FAILS(aclallocDetach(stream), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "captured");
    Graph graph = endCapture(stream, 1);
    checkReplayHarmsNobody(graph, stream);
    OK(aclallocDetach(stream));
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(the_legacy_stream_is_left_alone_while_a_blocking_stream_captures, .only = ON_CUDA) {
    aclrtStream other = capturableStream("");
    CUstream blocking;
    OK(CU(cuStreamCreate)(&blocking, 0));
    void *recorded = allocate(SIZE, other), *legacy = allocate(SIZE, CU_STREAM_LEGACY);
    OK(aclallocRecordStream(recorded, CU_STREAM_LEGACY));
    beginCapture(blocking, 1, GLOBAL);
    OK(aclallocFree(legacy, CU_STREAM_LEGACY));
    trim(0);
    scribble(SIZE, blocking);
    OK(aclallocFree(recorded, other));
    trim(0);
    Graph graph = endCapture(blocking, 1);
    trim(0);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_failed_capture_loses_nothing, .only = ON_FAKE, .variants = captureWays) {
    aclrtStream stream = capturableStream("");
    void *refused, *older = allocate(SIZE, stream);
    CU(fakeCudaSet)("on_violation", "report");
    beginCapture(stream, 1, GLOBAL);
    void *inside = allocate(SIZE, stream);
    CHECK_NE(CU(cuStreamSynchronize)(stream), CUDA_SUCCESS);
    FAILS(aclallocMalloc(&refused, SIZE, stream), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "has failed");
    OK(aclallocFree(inside, stream));
    OK(aclallocFree(older, stream));
    CUgraph none;
    CHECK_NE(CU(cuStreamEndCapture)(stream, &none), CUDA_SUCCESS);
    /* As in PyTorch, the end is never announced. */
    if (capturesAreAnnounced()) OK(aclallocReleaseGraphPool(0, 1));
    sleepMilliseconds(200);
    CHECK_ALL_RETURNED();
    /* The test has broken a rule itself, which the runner would hold against the library. */
    _Exit(0);
}

static Flag capturesAreOver;

static void trimUntilCapturesAreOver(void *stream) {
    useCudaDevice(0);
    while (!flagIsRaised(&capturesAreOver)) {
        void *block;
        OK(aclallocMallocForAnyStream(&block, SIZE, 0, NULL));
        OK(aclallocFreeOnDevice(block, 0, NULL));
        OK(aclallocFree(allocate(3 * SIZE, stream), stream));
        trim(0);
    }
}

TEST_WITH(captures_start_safely_under_a_thread_that_trims, .only = ON_CUDA) {
    aclrtStream other = capturableStream("");
    CUstream blocking;
    OK(CU(cuStreamCreate)(&blocking, 0));
    OK(aclallocAttach(blocking, NULL));
    pthread_t thread = startThread(trimUntilCapturesAreOver, other);
    for (uint64_t pool = 0; pool < 100; pool++) {
        void *own = allocate(SIZE, blocking), *legacy = allocate(SIZE, CU_STREAM_LEGACY);
        OK(aclallocBeginCapture(0, pool));
        OK(aclallocFree(own, blocking));
        OK(aclallocFree(legacy, CU_STREAM_LEGACY));
        OK(CU(cuStreamBeginCapture_v2)(blocking, GLOBAL));
        OK(aclallocFree(allocate(SIZE, blocking), blocking));
        OK(CU(cuGraphExecDestroy)(endCapture(blocking, pool).executable));
        OK(aclallocReleaseGraphPool(0, pool));
    }
    raiseFlag(&capturesAreOver);
    joinThread(thread);
}
