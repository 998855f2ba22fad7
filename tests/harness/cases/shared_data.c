/* Read-only data of which a group holds one copy. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture.h"
#include "device.h"
#include "driver.h"
#include "partner.h"
#include "threads.h"

#define SIZE (3 * MiB + 5)
#define KEY "../a \"key\"\n\033[2J"

enum { BYTE = 7, CROWD = 16 };

static void *openAs(int32_t isExpectedFirst) {
    void *data;
    int32_t isFirst = -1;
    OK(aclallocOpenShared(&data, KEY, SIZE, 0, &isFirst));
    CHECK_EQ(isFirst, isExpectedFirst);
    return data;
}

static void *publish(void *data) {
    aclrtStream stream = newStream();
    CHECK_BYTES(data, SIZE, 0, stream);
    fill(data, SIZE, BYTE, stream);
    OK(aclallocPublishShared(data));
    return data;
}

static void *readAsFollower(void) {
    void *data = openAs(0);
    CHECK_BYTES(data, SIZE, BYTE, newStream());
    return data;
}

static void publishAndStay(Partner test) {
    publish(openAs(1));
    meet(test);
    meet(test);
}

static void followWhenToldAndStay(Partner test) {
    meet(test);
    readAsFollower();
    meet(test);
    meet(test);
}

TEST_WITH(any_holder_hands_the_copy_on_and_the_last_ends_it, .environment = "FAKE_CUDA_CAPACITY=4MiB") {
    shareCard("group_limit=4MiB");
    Partner first = startPartner(publishAndStay), second = startPartner(followWhenToldAndStay);
    meet(first);
    meet(second);
    meet(second);
    haltPartner(first, SIGKILL);
    void *data = readAsFollower();
    haltPartner(second, SIGKILL);
    CHECK_EQ(openAs(0), data);
    OK(aclallocCloseShared(data));
    CHECK_BYTES(data, SIZE, BYTE, newStream());
    OK(aclallocCloseShared(data));
    INVALID(aclallocCloseShared(data), "not shared data");
    OK(aclallocCloseShared(publish(openAs(1))));
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().mappings + fakeLedger().reservations, 0);
}

static const char *const endings[] = {"is killed", "is stopped", "closes", NULL};

static void fillHalfAndEnd(Partner test) {
    void *data = openAs(1);
    useDevice(0);
    OK(aclrtMemset(data, SIZE, 1, SIZE / 2));
    meet(test);
    sleepMilliseconds(20);
    if (testVariant() == endings[2]) OK(aclallocCloseShared(data));
    else raise(testVariant() == endings[0] ? SIGKILL : SIGSTOP);
    meet(test);
}

TEST_WITH(the_next_is_the_first_if_the_first_never_publishes, .variants = endings,
          .environment = "ACLALLOC_LOG=warn") {
    shareCard("group_timeout=200ms");
    Partner first = startPartner(fillHalfAndEnd), third = startPartner(followWhenToldAndStay);
    captureLog();
    meet(first);
    publish(openAs(1));
    if (testVariant() == endings[1]) CHECK_CONTAINS(takeLog(), "does not answer");
    meet(third);
    meet(third);
    haltPartner(first, SIGKILL);
    haltPartner(third, SIGKILL);
}

static void fillSlowly(Partner test) {
    void *data = openAs(1);
    meet(test);
    sleepMilliseconds(1200);
    publish(data);
    meet(test);
}

TEST(a_slow_first_is_waited_for_beyond_the_timeout) {
    shareCard("group_timeout=800ms");
    Partner first = startPartner(fillSlowly);
    meet(first);
    readAsFollower();
    meet(first);
    awaitPartner(first);
}

static void openWithTheCrowd(Partner test) {
    void *data;
    int32_t isFirst;
    hear(test, &isFirst, sizeof isFirst);
    OK(aclallocOpenShared(&data, KEY, SIZE, 0, &isFirst));
    if (isFirst) publish(data);
    CHECK_BYTES((char *)data + SIZE - KiB, KiB, BYTE, newStream());
    tell(test, &isFirst, sizeof isFirst);
    meet(test);
}

TEST_WITH(one_of_many_that_start_at_once_is_the_first, .only = ON_HOST | ON_FAKE) {
    shareCard("group_limit=4MiB,group_timeout=30s");
    Partner crowd[CROWD];
    int32_t firsts = 0, isFirst = 0;
    for (int i = 0; i < CROWD; ++i) crowd[i] = startPartner(openWithTheCrowd);
    for (int i = 0; i < CROWD; ++i) tell(crowd[i], &isFirst, sizeof isFirst);
    for (int i = 0; i < CROWD; ++i) hear(crowd[i], &isFirst, sizeof isFirst), firsts += isFirst;
    CHECK_EQ(firsts, 1);
    for (int i = 0; i < CROWD; ++i) meet(crowd[i]), awaitPartner(crowd[i]);
}

static int firstThreads;

static void openOnAThread(size_t number) {
    void *data;
    int32_t isFirst;
    (void)number;
    OK(aclallocOpenShared(&data, KEY, SIZE, 0, &isFirst));
    if (isFirst) ++firstThreads, publish(data);
    CHECK_BYTES(data, SIZE, BYTE, newStream());
}

TEST(threads_wait_for_the_first_as_processes_do) {
    shareCard("");
    onThreads(4, openOnAThread);
    CHECK_EQ(firstThreads, 1);
}

static void cacheEverything(Partner test) {
    aclrtStream stream = attachedStream(NULL);
    OK(aclallocFree(allocate(8 * MiB, stream), stream));
    finish(stream);
    meet(test);
    meet(test);
}

TEST(the_first_gets_its_own_and_its_neighbours_idle_memory_but_no_more) {
    shareCard("group_limit=16MiB");
    Partner neighbour = startPartner(cacheEverything);
    aclrtStream stream = attachedStream(NULL);
    void *data;
    int32_t isFirst;
    meet(neighbour);
    OK(aclallocFree(allocate(8 * MiB, stream), stream));
    OUT_OF_MEMORY(aclallocOpenShared(&data, "large", 16 * MiB + 1, 0, &isFirst));
    OUT_OF_MEMORY(aclallocOpenShared(&data, "large", SIZE_MAX, 0, &isFirst));
    OK(aclallocOpenShared(&data, "large", 16 * MiB, 0, &isFirst));
    meet(neighbour);
    awaitPartner(neighbour);
}

TEST(mistakes_are_named) {
    shareCard("");
    Partner first = startPartner(publishAndStay);
    void *data, *own;
    size_t size;
    int32_t isFirst;
    meet(first);
    INVALID(aclallocOpenShared(&data, KEY, SIZE + 1, 0, &isFirst), "3145734 bytes, but process");
    INVALID(aclallocOpenShared(&data, KEY, 1, 0, &isFirst), "\"../a \\\"key\\\"\\n\\u{1b}[2J\"");
    INVALID(aclallocOpenShared(&data, KEY, 0, 0, &isFirst), "size");
    INVALID(aclallocOpenShared(&data, "", 1, 0, &isFirst), "key");
    INVALID(aclallocOpenShared(&data, KEY, SIZE, 0, NULL), "isFirst");
    FAILS(aclallocOpenShared(&data, KEY, SIZE, 99, &isFirst), ACL_ERROR_RT_INVALID_DEVICEID, "99");
    OK(aclallocFindShared(&data, &size, "another", 0));
    CHECK(!data && size == 0);
    OK(aclallocFindShared(&data, &size, KEY, 0));
    CHECK_EQ(size, SIZE);
    INVALID(aclallocOpenShared(&own, KEY, 1, 0, &isFirst), "this process has it with 3145733");
    INVALID(aclallocPublishShared(data), "published already");
    INVALID(aclallocPublishShared((char *)data + 1), "not shared data");
    useDevice(0);
    FAILS(aclrtMemset(data, SIZE, 0, 1), ACL_ERROR_RT_PARAM_INVALID, "read-only");
    FAILS(aclrtMemcpy((char *)data + 8, 8, &size, 8, ACL_MEMCPY_HOST_TO_DEVICE), ACL_ERROR_RT_PARAM_INVALID,
          "read-only");
    OK(aclallocOpenShared(&own, "own", 1, 0, &isFirst));
    INVALID(aclallocOpenShared(&own, "own", 1, 0, &isFirst), "wait for itself");
    haltPartner(first, SIGKILL);
}

TEST(without_a_group_the_setting_is_named) {
    void *data;
    int32_t isFirst;
    INVALID(aclallocOpenShared(&data, KEY, SIZE, 0, &isFirst), "group=NAME");
}

static volatile char *onCpu;

static void writeInAChild(void) {
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        CHECK_EQ(onCpu[SIZE - 1], BYTE);
        onCpu[SIZE - 1] = 0;
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_NE(status, 0);
}

TEST(a_forked_child_reads_the_cpus_copy_and_a_write_says_what_is_wrong) {
    shareCard("");
    void *data;
    int32_t isFirst;
    OK(aclallocOpenShared(&data, KEY, SIZE, ACLALLOC_DEVICE_CPU, &isFirst));
    OK(aclallocPublishShared(memset(data, BYTE, SIZE)));
    onCpu = data;
    CHECK_CONTAINS(outputOf(STDERR_FILENO, writeInAChild), "\\u{1b}[2J\", which is read-only");
    CHECK_HOST_BYTES(data, SIZE, BYTE);
}

TEST_WITH(a_failed_call_of_the_driver_changes_nothing, .only = ON_FAKE) {
    shareCard("group_limit=4MiB");
    aclrtStream stream = newStream();
    uint64_t nth = 0;
    for (uint64_t failures = 1; failures > 0;) {
        void *data;
        int32_t isFirst;
        CU(fakeCudaFailCall)("memory", ++nth, CUDA_ERROR_UNKNOWN, false);
        if (aclallocOpenShared(&data, KEY, SIZE, 0, &isFirst) != ACL_SUCCESS) data = openAs(1);
        if (aclallocPublishShared(data) != ACL_SUCCESS) publish(data);
        finish(stream);
        OK(aclallocCloseShared(data));
        failures = CU(fakeCudaClearFailures)();
        trim(0);
        CHECK_EQ(fakeLedger().physicalBytes[0] + fakeLedger().reservations, 0);
    }
    CHECK_GE(nth, 8);
}

TEST_WITH(a_device_that_starts_later_can_read_the_copy, .only = ON_FAKE) {
    shareCard("");
    void *data = publish(openAs(1));
    unsigned long long rights;
    useDevice(1);
    OK(CU(cuMemGetAccess)(&rights, &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, 1}, (uintptr_t)data));
    CHECK_EQ(rights, CU_MEM_ACCESS_FLAGS_PROT_READ);
}
