/* Streams and events as objects, their wrappers, tasks and host functions. */
#include "cpp.h"
#include "driver.h"
#include "object_scenes.h"
#include "threads.h"

static bool hasHappened(aclallocEvent event) {
    bool done = false;
    OK(aclallocEventQuery(event, &done));
    return done;
}

TEST(a_stream_depends_on_an_event) {
    static int calls;
    aclallocStream first = streamObject(0), second = streamObject(0);
    aclallocEvent event;
    OK(aclallocEventCreate(&event, 0));
    CHECK(hasHappened(event));
    OK(aclallocStreamWaitEvent(second, event));
    OK(aclallocStreamSynchronize(second));

    Gate *gate = holdStream(nativeOf(first));
    OK(aclallocEventRecord(event, first));
    OK(aclallocStreamWaitEvent(second, event));
    OK(aclallocStreamLaunchHostFunc(second, countCall, &calls, NULL, 0));
    sleepMilliseconds(20);
    CHECK(!hasHappened(event) && !isDone(second) && countOf(&calls) == 0);
    openGate(gate);
    OK(aclallocEventSynchronize(event));
    CHECK(hasHappened(event));
    OK(aclallocStreamSynchronize(second));
    CHECK(isDone(second) && countOf(&calls) == 1);
}

TEST_WITH(a_stream_waits_for_another_gpus_event, .only = ON_FAKE) {
    aclallocStream first = streamObject(0), second = streamObject(1);
    Gate *gate = holdStream(nativeOf(first));
    OK(aclallocStreamWaitEvent(second, eventBehind(first)));
    CHECK(!isDone(second));
    openGate(gate);
    OK(aclallocStreamSynchronize(second));
}

TEST(a_wrapper_leaves_its_stream_and_event_alive) {
    aclrtStream native = foreignStream();
    aclrtEvent nativeEvent, reported;
    OK(runningOn(ON_CUDA) ? CU(cuEventCreate)((CUevent *)&nativeEvent, 0) : aclrtCreateEvent(&nativeEvent));
    aclallocStream stream = wrapped(native), waiter = streamObject(0);
    aclallocEvent event;
    OK(aclallocEventWrap(&event, 0, nativeEvent));
    OK(aclallocEventGetInfo(event, &reported, NULL));
    CHECK(nativeOf(stream) == native && reported == nativeEvent);

    Gate *gate = holdStream(native);
    OK(aclallocEventRecord(event, stream));
    OK(aclallocStreamWaitEvent(waiter, event));
    CHECK(!hasHappened(event) && !isDone(stream) && !isDone(waiter));
    openGate(gate);
    OK(aclallocEventSynchronize(event));
    OK(aclallocEventRelease(event));
    OK(aclallocStreamRelease(stream));

    finish(native);
    OK(runningOn(ON_CUDA) ? CU(cuEventDestroy_v2)(nativeEvent) : aclrtDestroyEvent(nativeEvent));
    destroyForeign(native);
}

TEST_WITH(the_runtime_accepts_a_foreign_stream_only_while_it_is_wrapped, .only = ON_CUDA) {
    aclrtStream native = foreignStream();
    useDevice(0);
    FAILS(aclrtSynchronizeStream(native), ACL_ERROR_RT_INVALID_HANDLE, "aclallocStreamWrap");
    aclallocStream first = wrapped(native), second = wrapped(native);
    OK(aclallocStreamRelease(first));
    OK(aclrtSynchronizeStream(native));
    OK(aclallocStreamRelease(second));
    FAILS(aclrtSynchronizeStream(native), ACL_ERROR_RT_INVALID_HANDLE, "not a live stream");
}

TEST_WITH(a_wrapped_legacy_stream_keeps_its_device, .only = ON_FAKE) {
    aclallocStream legacy;
    OK(aclallocStreamWrap(&legacy, 1, NULL));
    useDevice(0);
    aclallocBuffer buffer = bufferFrom(allocatorOf(legacy), SIZE);
    OK(aclallocFill(buffer, 4, legacy));
    CHECK_BUFFER(buffer, 4, legacy);
    CHECK(statisticOf(1, "live_bytes") == SIZE && statisticOf(0, "live_bytes") == 0);
    OK(aclallocBufferRelease(buffer));
    CHECK_EQ(statisticOf(1, "live_bytes"), 0);
}

static const char *const streamFates[] = {"kept", "released", NULL};

TEST_WITH(the_runtimes_free_waits_for_a_stream_object, .variants = streamFates) {
    useDevice(0);
    aclallocStream reader = streamObject(0), watcher = streamObject(0);
    void *memory = deviceBuffer(SIZE);
    PendingRead read = holdRead(memory, SIZE, nativeOf(reader), holdStream);
    aclallocEvent end = eventBehind(reader);
    if (strcmp(testVariant(), "released") == 0) OK(aclallocStreamRelease(reader));
    OK(aclrtFree(memory));
    sleepMilliseconds(20);
    OK(aclallocStreamWaitEvent(watcher, end));
    finishRead(read, watcher);
}

static aclError setToNewByte(aclrtStream native, void *address) {
    return aclrtMemsetAsync(address, SIZE, NEW_BYTE, SIZE, native);
}

TEST(a_tasks_work_is_ordered_on_its_buffers_and_keeps_them) {
    static int calls;
    useDevice(0);
    aclallocStream reader = streamObject(0), worker = streamObject(0);
    aclallocBuffer buffer;
    void *memory = deviceBuffer(SIZE);
    OK(aclallocBufferWrap(&buffer, 0, memory, SIZE, countDeletion, &calls));
    PendingRead read = holdReadOf(buffer, reader);
    Gate *gate = holdStream(nativeOf(worker));
    OK(aclallocStreamSubmit(worker, setToNewByte, memory, &buffer, 1));
    OK(aclallocBufferRelease(buffer));
    finishRead(read, reader);
    CHECK_EQ(countOf(&calls), 0);
    openGate(gate);
    CHECK_BYTES(memory, SIZE, NEW_BYTE, nativeOf(worker));
    CHECK_EQ(countOf(&calls), 1);
}

static aclError reportDevice(aclrtStream native, void *device) {
    (void)native;
    return CU(cuCtxGetDevice)(device);
}

TEST_WITH(a_task_runs_with_its_device_current, .only = ON_FAKE) {
    aclallocStream stream = streamObject(1);
    CUdevice device = -1;
    uint64_t mark = CU(fakeCudaMarkContextStack)();
    OK(aclallocStreamSubmit(stream, reportDevice, &device, NULL, 0));
    CHECK_EQ(device, 1);
    CU(fakeCudaCheckContextStack)(mark);
}

static aclError failOrThrow(aclrtStream native, void *code) {
    (void)native;
    if (!code) throwBadAlloc();
    return *(aclError *)code;
}

static void throwFromHost(void *data) {
    (void)data;
    throwBadAlloc();
}

TEST(the_failure_of_a_task_or_host_function_is_returned) {
    aclallocStream stream = streamObject(0);
    aclError code = 123456;
    FAILS(aclallocStreamSubmit(stream, failOrThrow, &code, NULL, 0), 123456, "task failed");
    FAILS(aclallocStreamSubmit(stream, failOrThrow, NULL, NULL, 0), ACL_ERROR_FAILURE, "bad_alloc");
    OK(aclallocStreamLaunchHostFunc(stream, throwFromHost, NULL, NULL, 0));
    FAILS(aclallocStreamSynchronize(stream), ACL_ERROR_RT_INTERNAL_ERROR, "bad_alloc");
    OK(aclallocStreamSynchronize(stream));
}

static void releaseFromHost(void *buffer) {
    FAILS(aclallocBufferSynchronize(buffer), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "host function");
    OK(aclallocBufferRelease(buffer));
}

TEST(a_host_function_may_release_a_buffer) {
    aclallocStream stream = streamObject(0);
    aclallocBuffer buffer = bufferFrom(allocatorOf(stream), SIZE);
    Gate *gate = holdStream(nativeOf(stream));
    OK(aclallocStreamLaunchHostFunc(stream, releaseFromHost, buffer, &buffer, 1));
    openGate(gate);
    OK(aclallocStreamSynchronize(stream));
    while (statistic("live_bytes") > 0) sleepMilliseconds(1);
    awaitDropThreads();
}
