/* Callers who wait for their turn in a model. */
#include "models.h"

#include "driver.h"

/* Long enough for a turn that must not come to have come. */
#define A_WHILE 60

static aclrtStream stream;
static Model a, b, c;

static void loadThree(void) {
    stream = attachedStream(NULL);
    a = loadModel("a", stream), b = loadModel("b", stream), c = loadModel("c", stream);
}

TEST_WITH(callers_get_in_first_come_first_served, .config = ROOM_FOR_ONE) {
    loadThree();
    Model order[] = {c, a, b, a, c};
    uint64_t handles[COUNT_OF(order)];
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        handles[i] = queueFor(order[i]);
        if (i == 1) sleepMilliseconds(A_WHILE);
    }
    INVALID(aclallocPushScope(handles[1]), "turn");
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        awaitTurn(handles[i]);
        sleepMilliseconds(A_WHILE);
        for (size_t later = i + 1; later < COUNT_OF(order); later++) CHECK(!isInside(handles[later]));
        CHECK_BYTES(order[i].weights, MODEL_SIZE, order[i].byte, stream);
        OK(aclallocReleaseScope(handles[i]));
    }
}

static void giveUpOnA(void *unused) {
    (void)unused;
    FAILS(aclallocEnterModel("a", 0, A_WHILE), ACL_ERROR_RT_WAIT_TIMEOUT, "active now: \"c\"");
    FAILS(aclallocEnterModel("a", 0, 0), ACL_ERROR_RT_WAIT_TIMEOUT, "turn");
}

TEST_WITH(a_caller_who_gives_up_holds_up_nobody, .config = ROOM_FOR_ONE) {
    loadThree();
    enter(c);
    onNewThread(giveUpOnA, NULL);
    leave(c);
    uint64_t inside = queueFor(c), cancelled = queueFor(a);
    sleepMilliseconds(A_WHILE);
    uint64_t behind = queueFor(c);
    CHECK(!isInside(behind));
    OK(aclallocReleaseScope(cancelled));
    CHECK(isInside(behind));
    OK(aclallocReleaseScope(inside));
    OK(aclallocReleaseScope(behind));
    finish(stream);
    /* Copying is no wait for a turn. */
    OK(aclallocEnterModel("a", 0, 0));
}

TEST_WITH(a_caller_who_is_inside_goes_ahead_of_the_queue, .config = ROOM_FOR_ONE) {
    loadThree();
    uint64_t inside = queueFor(c), waiting = queueFor(a);
    sleepMilliseconds(A_WHILE);
    OK(aclallocPushScope(inside));
    OK(aclallocEnterModel("c", 0, 0));
    leave(c);
    OK(aclallocPopScope());
    OK(aclallocReleaseScope(inside));
    awaitTurn(waiting);
}

TEST_WITH(one_who_waits_for_a_caller_in_the_queue_is_not_stuck_for_ever, .only = ON_HOST, .config = ROOM_FOR_ONE) {
    loadThree();
    queueFor(c);
    queueFor(a);
    sleepMilliseconds(A_WHILE);
    awaitTurn(queueFor(c));
}

TEST_WITH(a_model_that_cannot_fit_inside_another_is_refused, .config = ROOM_FOR_ONE) {
    loadThree();
    enter(c);
    FAILS(aclallocEnterModel("a", 0, ACLALLOC_NO_TIMEOUT), ACL_ERROR_RT_MEMORY_ALLOCATION, "deadlock");
    leave(c);
    serve(a, stream);
}

static pthread_barrier_t bothAreInside;
static aclError outcomes[2];

static void enterTwo(size_t number) {
    Model outer = number ? b : c;
    const char *inner = number ? "a" : "d";
    enter(outer);
    pthread_barrier_wait(&bothAreInside);
    if ((outcomes[number] = aclallocEnterModel(inner, 0, ACLALLOC_NO_TIMEOUT)) == ACL_SUCCESS)
        OK(aclallocLeaveModel(inner));
    leave(outer);
}

TEST_WITH(of_two_that_wait_for_each_other_one_is_refused, .config = ROOM_FOR_TWO) {
    loadModel("d", attachedStream(NULL));
    loadThree();
    pthread_barrier_init(&bothAreInside, NULL, 2);
    onThreads(2, enterTwo);
    CHECK_EQ(outcomes[0] + outcomes[1], ACL_ERROR_RT_MEMORY_ALLOCATION);
    serve(a, stream);
}

static void releaseInAWhile(void *handle) {
    sleepMilliseconds(A_WHILE);
    OK(aclallocReleaseScope(*(uint64_t *)handle));
}

static void queueForB(void *handle) { *(uint64_t *)handle = queueFor(b); }

TEST_WITH(an_allocation_inside_a_model_waits_for_another_to_be_left, .config = ROOM_FOR_TWO) {
    uint64_t handle;
    loadThree();
    onNewThread(queueForB, &handle);
    enter(c);
    pthread_t other = startThread(releaseInAWhile, &handle);
    allocateFilled(MODEL_SIZE, 1, stream);
    joinThread(other);
    CHECK(isAsleep(b));
    leave(c);
    serve(b, stream);
}

TEST_WITH(a_prefetch_wakes_a_model_once_there_is_room, .config = ROOM_FOR_ONE) {
    loadThree();
    enter(c);
    OK(aclallocPrefetchModel("a"));
    sleepMilliseconds(A_WHILE);
    CHECK(isAsleep(a));
    leave(c);
    while (isAsleep(a)) sleepMilliseconds(1);
    serve(a, stream);
    CHECK_EQ(tagStatistic("a", "wake_count"), 1);
}

static void leaveC(void *unused) {
    (void)unused;
    INVALID(aclallocLeaveModel("c"), "thread that has entered it");
}

static void enterC(void *unused) {
    (void)unused;
    enter(c);
}

TEST_WITH(a_stay_belongs_to_its_thread_and_ends_with_it, .config = ROOM_FOR_ONE) {
    loadThree();
    enter(c);
    onNewThread(leaveC, NULL);
    leave(c);
    onNewThread(enterC, NULL);
    serve(a, stream);
    serve(c, stream);
}

static void allocateInTheScopes(void *handle) {
    OK(aclallocPushScope(*(uint64_t *)handle));
    allocate(KiB, stream);
    OK(aclallocPopScope());
}

TEST_WITH(carried_scopes_keep_their_model_active, .config = ROOM_FOR_ONE) {
    uint64_t handle;
    loadThree();
    OK(aclallocCarryScopes(&handle));
    CHECK_EQ(handle, 0);
    OK(aclallocPushTag("request"));
    enter(c);
    OK(aclallocCarryScopes(&handle));
    leave(c);
    OK(aclallocPopTag());
    INVALID(aclallocSleep(0, "c", ACLALLOC_SLEEP_KEEP), "active");
    onNewThread(allocateInTheScopes, &handle);
    OK(aclallocReleaseScope(handle));
    CHECK_EQ(tagStatistic("request", "live_bytes"), KiB);
    CHECK_EQ(tagStatistic("c", "live_bytes"), MODEL_SIZE + KiB);
    serve(a, stream);
}

TEST_WITH(a_thread_may_wait_for_the_work_that_it_has_handed_on, .config = ROOM_FOR_ONE) {
    uint64_t handle;
    loadThree();
    enter(c);
    OK(aclallocCarryScopes(&handle));
    FAILS(aclallocEnterModel("a", 0, ACLALLOC_NO_TIMEOUT), ACL_ERROR_RT_MEMORY_ALLOCATION, "deadlock");
    leave(c);
    pthread_t other = startThread(releaseInAWhile, &handle);
    serve(a, stream);
    joinThread(other);
}

static int32_t freeInsideAModel(int32_t device, const char *tag, size_t size, void *result) {
    (void)device, (void)tag, (void)size;
    FAILS(aclallocEnterModel("b", 0, 10 * A_WHILE), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "pressure callback");
    OK(aclallocEnterModel("d", 0, 10 * A_WHILE));
    OK(aclallocFree(result, stream));
    OK(aclallocLeaveModel("d"));
    return 1;
}

TEST_WITH(a_callback_for_a_wake_does_not_queue_behind_that_wake, .config = ROOM_FOR_ONE) {
    loadThree();
    OK(aclallocAddPressureCallback(freeInsideAModel, allocate(MODEL_SIZE, stream)));
    serve(a, stream);
}

TEST_WITH(one_large_request_does_not_keep_later_callers_out_for_good, .config = ROOM_FOR_TWO) {
    uint64_t handle;
    loadThree();
    enter(c);
    OK(aclallocFree(allocate(MODEL_SIZE, stream), stream));
    leave(c);
    OK(aclallocSleep(0, "c", ACLALLOC_SLEEP_KEEP));
    onNewThread(queueForB, &handle);
    awaitTurn(handle);
    FAILS(aclallocEnterModel("c", 0, A_WHILE), ACL_ERROR_RT_WAIT_TIMEOUT, "turn");
    OK(aclallocEnterModel("c", 0, A_WHILE));
}

static void takeTurnsInTheChild(void) {
    leave(c);
    OK(aclrtSetDevice(0));
    FAILS(aclallocEnterModel("a", 0, 0), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "forked");
    enter(c);
    leave(c);
    loadThree();
    serve(a, stream);
}

TEST_WITH(a_forked_child_has_models_of_its_own, .only = ON_HOST, .config = ROOM_FOR_ONE) {
    loadThree();
    enter(c);
    inForkedChild(takeTurnsInTheChild);
    leave(c);
    serve(a, stream);
}
