/* Blocks that meet more than one graph, capture, thread or device. */
#include "graph.h"
#include "pending_read.h"
#include "threads.h"

#define SIZE (4 * MiB)
#define GLOBAL CU_STREAM_CAPTURE_MODE_GLOBAL
#define GRAPH_BYTE 0x47

static void *useScratch(aclrtStream stream) {
    void *scratch = allocateFilled(SIZE, GRAPH_BYTE, stream);
    OK(aclallocFree(scratch, stream));
    return scratch;
}

static void checkStillHeld(Graph graph, aclrtStream stream) {
    trim(0);
    void *block = allocateFilled(2 * SIZE, NEW_BYTE, stream);
    replay(graph, stream);
    CHECK_BYTES(block, 2 * SIZE, NEW_BYTE, stream);
    OK(aclallocFree(block, stream));
}

TEST_WITH(a_block_that_passes_between_two_graphs_outlasts_either, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    for (size_t survivor = 0; survivor < 2; survivor++) {
        Graph graphs[2];
        beginCapture(stream, 0, GLOBAL);
        void *passed = allocateFilled(SIZE, GRAPH_BYTE, stream);
        graphs[0] = endCapture(stream, 0);
        beginCapture(stream, 1, GLOBAL);
        fill(passed, SIZE, GRAPH_BYTE, stream);
        OK(aclallocFree(passed, stream));
        graphs[1] = endCapture(stream, 1);
        destroyGraph(graphs[1 - survivor]);
        checkStillHeld(graphs[survivor], stream);
        destroyGraph(graphs[survivor]);
        CHECK_ALL_RETURNED();
    }
}

TEST_WITH(an_updated_executable_holds_the_new_graphs_memory, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    beginCapture(stream, 1, GLOBAL);
    useScratch(stream);
    Graph graph = endCapture(stream, 1);

    CUgraph newer, clone;
    CUgraphExecUpdateResultInfo result;
    beginCapture(stream, 2, GLOBAL);
    useScratch(stream);
    OK(CU(cuStreamEndCapture)(stream, &newer));
    if (capturesAreAnnounced()) OK(aclallocEndCapture(0, 2) || aclallocReleaseGraphPool(0, 2));
    OK(CU(cuGraphClone)(&clone, newer));
    OK(CU(cuGraphDestroy)(newer));
    trim(0);
    OK(CU(cuGraphExecUpdate_v2)(graph.executable, clone, &result));
    OK(CU(cuGraphDestroy)(clone));
    checkStillHeld(graph, stream);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(capturing_again_and_again_needs_no_trim, .only = ON_FAKE, .variants = captureWays) {
    aclrtStream stream = capturableStream("");
    beginCapture(stream, 1000, GLOBAL);
    useScratch(stream);
    endCapture(stream, 1000);
    for (uint64_t pool = 0; pool < 200; pool++) {
        void *input = allocate(SIZE, stream);
        beginCapture(stream, pool, GLOBAL);
        OK(aclallocFree(allocate(SIZE, stream), stream));
        OK(aclallocFree(input, stream));
        destroyGraph(endCapture(stream, pool));
    }
    CHECK_LE(statistic("peak_reserved_bytes"), 16 * SIZE);
    CHECK_LE(fakeLedger().events, 32);
}

static const char *const successors[] = {"the same stream", "another with its handle", NULL};

TEST_WITH(work_from_before_a_capture_counts_when_its_handle_returns, .only = ON_CUDA, .variants = successors) {
    useCudaDevice(0);
    aclrtStream stream = newStream(), other = newStream();
    void *older = allocate(SIZE, stream);
    PendingRead read = holdRead(older, SIZE, stream, holdStream);
    CUgraph graph;
    OK(CU(cuStreamBeginCapture_v2)(stream, GLOBAL));
    OK(aclallocFree(older, stream));
    OK(CU(cuStreamEndCapture)(stream, &graph));
    OK(CU(cuGraphDestroy)(graph));
    sleepMilliseconds(50);
    if (testVariant() == successors[1]) {
        OK(CU(cuStreamDestroy_v2)(stream));
        stream = newStream();
    }
    allocate(KiB, stream);
    sleepMilliseconds(20);
    CHECK(!overlap(allocateAndOverwrite(SIZE, other), SIZE, older, SIZE));
    CHECK_READ_OLD_BYTES(read);
}

static pthread_barrier_t bothCapture;
static Graph concurrent[2];
static void *concurrentScratch[2];

static void captureBesideAnother(size_t number) {
    aclrtStream stream = capturableStream("");
    beginCapture(stream, number, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    pthread_barrier_wait(&bothCapture);
    concurrentScratch[number] = useScratch(stream);
    trim(0);
    pthread_barrier_wait(&bothCapture);
    concurrent[number] = endCapture(stream, number);
}

TEST_WITH(two_threads_capture_at_once, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    pthread_barrier_init(&bothCapture, NULL, 2);
    onThreads(2, captureBesideAnother);
    CHECK(!overlap(concurrentScratch[0], SIZE, concurrentScratch[1], SIZE));
    destroyGraph(concurrent[0]);
    trim(0);
    CHECK_EQ(statistic("reserved_bytes"), SIZE);
    checkStillHeld(concurrent[1], stream);
}

static void freeOnDefaultStream(void *block) { OK(aclallocFree(block, NULL)); }

TEST_WITH(a_collector_thread_frees_a_graphs_block_during_its_capture, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    beginCapture(stream, 1, GLOBAL);
    onNewThread(freeOnDefaultStream, allocateFilled(SIZE, GRAPH_BYTE, stream));
    Graph graph = endCapture(stream, 1);
    checkStillHeld(graph, stream);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}

TEST_WITH(a_stream_of_another_device_joins_a_capture, .only = ON_FAKE, .variants = captureWays) {
    aclrtStream stream = capturableStream("");
    useCudaDevice(1);
    aclrtStream far = attachedStream(capturesAreAnnounced() ? NULL : "capture=detect");
    useCudaDevice(0);
    beginCapture(stream, 1, GLOBAL);
    join(stream, far);
    useCudaDevice(1);
    useScratch(far);
    join(far, stream);
    useCudaDevice(0);
    Graph graph = endCapture(stream, 1);
    OK(aclallocTrim(1, 0, NULL));
    CHECK_EQ(statisticOf(1, "reserved_bytes"), SIZE);
    replay(graph, stream);
    finish(stream);
    destroyGraph(graph);
    OK(aclallocTrim(1, 0, NULL));
    CHECK_EQ(statisticOf(1, "reserved_bytes"), 0);
}

TEST_WITH(a_wake_and_a_lower_limit_spare_a_capture, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    OK(aclallocPushTag("model"));
    void *weights = allocateFilled(SIZE, OLD_BYTE, stream), *copy = pinnedBuffer(SIZE);
    OK(aclallocPopTag());
    OK(aclallocSleep(0, "model", ACLALLOC_SLEEP_KEEP));
    OK(aclallocFree(allocateFilled(4 * SIZE, NEW_BYTE, stream), stream));
    beginCapture(stream, 1, GLOBAL);
    OK(aclallocWake(0, "model"));
    OK(aclallocConfigure("limit=8MiB"));
    queueCopy(copy, weights, SIZE, stream);
    replay(endCapture(stream, 1), stream);
    finish(stream);
    CHECK_HOST_BYTES(copy, SIZE, OLD_BYTE);
}

TEST_WITH(the_per_thread_stream_can_be_captured, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    void *older = allocate(SIZE, CU_STREAM_PER_THREAD);
    beginCapture(CU_STREAM_PER_THREAD, 1, GLOBAL);
    useScratch(CU_STREAM_PER_THREAD);
    fill(older, SIZE, GRAPH_BYTE, CU_STREAM_PER_THREAD);
    OK(aclallocFree(older, CU_STREAM_PER_THREAD));
    trim(0);
    Graph graph = endCapture(CU_STREAM_PER_THREAD, 1);
    checkStillHeld(graph, stream);
    destroyGraph(graph);
    CHECK_ALL_RETURNED();
}
