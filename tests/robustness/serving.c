/* Eight threads serve ten models on a card for three. Each request replays its model's graph, which copies a mark
 * of the weights through scratch memory, and copies another into a result that it reads after leaving. */
#include <malloc.h>

#include "graph.h"
#include "models.h"

#define THREADS 8
#define MODELS 10
#define MARK_SIZE 64
#define WEIGHTS_SIZE (2 * GRANULE)

typedef struct Served {
    Model model;
    char name[8];
    Graph graph;
    unsigned char *output;
    /* A graph's memory serves one launch at a time. */
    pthread_mutex_t launching;
} Served;

static Served served[MODELS];
static aclrtStream streams[THREADS];
static unsigned char *readings[THREADS];
static size_t requestsLeft, admissions, mostOvertakers;

static void load(Served *each, int number, aclrtStream stream) {
    snprintf(each->name, sizeof each->name, "m%d", number);
    OK(aclallocConfigureTag(each->name, number % 2 ? "read_only=on" : ""));
    OK(aclallocEnterModel(each->name, ACLALLOC_MODEL_LOADING, ACLALLOC_NO_TIMEOUT));
    char *weights = allocate(WEIGHTS_SIZE, stream);
    each->model = (Model){each->name, weights, number + 1};
    each->output = pinnedBuffer(MARK_SIZE);
    pthread_mutex_init(&each->launching, NULL);
    fill(weights, WEIGHTS_SIZE, each->model.byte, stream);
    beginCapture(stream, (uint64_t)number + 1, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    void *scratch = allocate(MARK_SIZE, stream);
    queueCopy(scratch, weights + WEIGHTS_SIZE - MARK_SIZE, MARK_SIZE, stream);
    queueCopy(each->output, scratch, MARK_SIZE, stream);
    OK(aclallocFree(scratch, stream));
    each->graph = endCapture(stream, (uint64_t)number + 1);
    finish(stream);
    leave(each->model);
}

static void enterInTurn(Model model) {
    uint64_t handle;
    OK(aclallocRequestModel(&handle, model.name, ACLALLOC_MODEL_ACTIVE, ACLALLOC_NO_TIMEOUT));
    size_t before = __atomic_load_n(&admissions, __ATOMIC_SEQ_CST), overtakers = 0;
    /* Others are counted only while this caller is known to be waiting. */
    for (bool isActive = false; !isActive;) {
        size_t now = __atomic_load_n(&admissions, __ATOMIC_SEQ_CST);
        OK(aclallocAwaitModel(handle, 2, &isActive));
        if (!isActive) overtakers = now - before;
    }
    __atomic_fetch_add(&admissions, 1, __ATOMIC_SEQ_CST);
    for (size_t most = 0; most < overtakers;)
        if (__atomic_compare_exchange_n(&mostOvertakers, &most, overtakers, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) break;
    OK(aclallocPushScope(handle));
    OK(aclallocReleaseScope(handle));
}

static void serveRequests(size_t thread) {
    aclrtStream stream = streams[thread];
    useCudaDevice(0);
    for (uint64_t state = requestsLeft + thread + 1, left = requestsLeft / THREADS; left > 0; left--) {
        /* Some models are far more popular than others, as they would be. */
        Served *each = &served[randomBelow(&state, 1 + randomBelow(&state, MODELS))];
        enterInTurn(each->model);
        pthread_mutex_lock(&each->launching);
        memset(each->output, 0, MARK_SIZE);
        replay(each->graph, stream);
        finish(stream);
        CHECK_HOST_BYTES(each->output, MARK_SIZE, each->model.byte);
        pthread_mutex_unlock(&each->launching);
        void *result = allocate(MARK_SIZE, stream);
        queueCopy(result, (char *)each->model.weights + randomBelow(&state, WEIGHTS_SIZE - MARK_SIZE), MARK_SIZE, stream);
        leave(each->model);
        queueCopy(readings[thread], result, MARK_SIZE, stream);
        OK(aclallocFree(result, stream));
        finish(stream);
        CHECK_HOST_BYTES(readings[thread], MARK_SIZE, each->model.byte);
    }
}

/* Three models with their graphs, and two pages for results. */
TEST_WITH(no_byte_is_wrong_no_request_starves_and_nothing_grows, .only = ON_FAKE, .timeoutSeconds = 3600,
          .environment = "FAKE_CUDA_CAPACITY=23MiB FAKE_CUDA_DIRTY=off FAKE_CUDA_DELAY_US=50") {
    const char *requests = getenv("SERVING_REQUESTS");
    requestsLeft = (requests ? strtoul(requests, NULL, 10) : 800) / 2;
    for (size_t i = 0; i < THREADS; i++) streams[i] = capturableStream(""), readings[i] = pinnedBuffer(MARK_SIZE);
    for (int i = 0; i < MODELS; i++) load(&served[i], i, streams[i % THREADS]);
    FakeCudaLedger ledgers[2];
    for (size_t half = 0; half < COUNT_OF(ledgers); half++) {
        onThreads(THREADS, serveRequests);
        ledgers[half] = fakeLedger();
        printf("after half %zu: %llu wakes, %llu bytes pinned, %zu bytes of heap, %llu events; at most %zu overtook\n",
               half + 1, (unsigned long long)statistic("wake_count"), (unsigned long long)statistic("pinned_reserved_bytes"),
               mallinfo2().uordblks, (unsigned long long)ledgers[half].events, mostOvertakers);
    }
    CHECK_GE(statistic("wake_count"), requestsLeft / 10);
    CHECK_EQ(statistic("failed_count"), 0);
    /* Callers of awake models go on during a swap, so some overtake. A starved request would see most of them. */
    CHECK_LE(mostOvertakers, requestsLeft / 2);
    CHECK_LE(statistic("pinned_live_bytes"), MODELS * (WEIGHTS_SIZE + GRANULE));
    CHECK_EQ(ledgers[1].reservedBytes, ledgers[0].reservedBytes);
    CHECK_EQ(ledgers[1].streams, ledgers[0].streams);
    for (int i = 0; i < MODELS; i++) {
        enter(served[i].model);
        CHECK_BYTES(served[i].model.weights, WEIGHTS_SIZE, served[i].model.byte, streams[0]);
        destroyGraph(served[i].graph);
        OK(aclallocFree(served[i].model.weights, streams[0]));
        leave(served[i].model);
    }
    /* A stream's heap may keep one event for as long as the stream is attached. */
    for (size_t i = 0; i < THREADS; i++) OK(aclallocDetach(streams[i]));
    CHECK_ALL_RETURNED();
    CHECK_ALL_UNPINNED();
}
