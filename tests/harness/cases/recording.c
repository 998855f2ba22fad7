/* trace=FILE, snapshots and metrics. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture.h"
#include "cpp.h"
#include "folder.h"
#include "threads.h"
#include "user_allocator.h"

#define HEADER "Thread,Time,Action,Pointer,Size,Stream,Tag\n"
#define TRACE .config = "trace=trace.csv"

static size_t sizeOf(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 ? (size_t)about.st_size : 0;
}

static char *contentsOf(const char *path) {
    size_t size = sizeOf(path);
    FILE *file = fopen(path, "r");
    char *text = calloc(size + 1, 1);
    CHECK(file && text);
    CHECK_EQ(fread(text, 1, size, file), size);
    fclose(file);
    return text;
}

/* Fails unless the rows are whole and can be replayed. Returns how many there are. */
static size_t checkRows(const char *path) {
    char *text = contentsOf(path), action[32];
    void *live[64], *pointer, *stream;
    size_t rows = 0, liveCount = 0, size;
    CHECK(strncmp(text, HEADER, strlen(HEADER)) == 0 && text[strlen(text) - 1] == '\n');
    for (char *row = strtok(text + strlen(HEADER), "\n"); row; row = strtok(NULL, "\n"), rows++) {
        if (sscanf(row, "%*u,%*2u:%*2u:%*2u.%*6u,%31[^,],%p,%zu,%p,", action, &pointer, &size, &stream) != 4)
            FAIL("bad row: %s", row);
        size_t at = 0;
        while (at < liveCount && live[at] != pointer) at++;
        CHECK_EQ(at < liveCount, strcmp(action, "free") == 0);
        if (at < liveCount) live[at] = live[--liveCount];
        else if (pointer) live[liveCount++] = pointer;
        CHECK(liveCount < COUNT_OF(live));
    }
    free(text);
    return rows;
}

static void checkRow(const char *path, const char *action, void *block, size_t size, aclrtStream stream,
                     const char *tag) {
    char row[256];
    snprintf(row, sizeof row, ",%s,0x%zx,%zu,%p,%s\n", action, (size_t)block, size, stream, tag);
    CHECK_CONTAINS(contentsOf(path), row);
}

static void cycle(aclrtStream stream, size_t times) {
    while (times-- > 0) OK(aclallocFree(allocate(1000 + times % 7, stream), stream));
}

static const char *const withAndWithoutDebug[] = {"debug=off", "debug=on", NULL};

TEST_WITH(every_allocator_is_recorded_as_its_user_sees_it, TRACE, .variants = withAndWithoutDebug) {
    enterNewFolder();
    OK(aclallocConfigure(testVariant()));
    UserAllocator user = {0};
    aclrtStream streams[] = {newStream(), attachedStream(NULL), attachedStream("allocator=direct"),
                             attachedStream("allocator=thread_local"), streamWith(&user)};
    aclrtStream tagged = attachedStream("tag=kv,quiet=on,budget=1M");
    Registration with = registrationOf(tagged);
    void *blocks[COUNT_OF(streams)], *block = with.alloc(with.obj, 77), *address = with.getAddr(block);
    CHECK(!with.alloc(with.obj, 2 * MiB));
    with.free(with.obj, block);
    OK(aclallocPushTag("=a,\"b\"\n"));
    for (size_t i = 0; i < COUNT_OF(streams); i++) blocks[i] = allocate(100 + i, streams[i]);
    OK(aclallocPopTag());
    for (size_t i = 0; i < COUNT_OF(streams); i++) OK(aclallocFree(blocks[i], tagged));
    OK(aclallocConfigure("trace=off"));
    cycle(tagged, 1);

    CHECK_EQ(checkRows("trace.csv"), 3 + 2 * COUNT_OF(streams));
    checkRow("trace.csv", "allocate", address, 77, tagged, "kv");
    checkRow("trace.csv", "allocate failure", NULL, 2 * MiB, tagged, "kv");
    checkRow("trace.csv", "free", address, 77, tagged, "kv");
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        checkRow("trace.csv", "allocate", blocks[i], 100 + i, streams[i], "\"'=a,\"\"b\"\"\\n\"");
        checkRow("trace.csv", "free", blocks[i], 100 + i, tagged, "\"'=a,\"\"b\"\"\\n\"");
    }
    trim(0);
}

TEST(each_recording_begins_with_the_live_blocks) {
    enterNewFolder();
    aclrtStream stream = attachedStream(NULL);
    void *early = allocate(11, stream);
    OK(aclallocConfigure("trace=first.csv"));
    cycle(stream, 1);
    OK(aclallocConfigure("TRACE: 'first.csv', limit=1G"));
    OK(aclallocConfigure("trace=second.csv"));
    OK(aclallocFree(early, stream));
    OK(aclallocConfigure("trace=none"));
    CHECK_EQ(checkRows("first.csv"), 3);
    CHECK_EQ(checkRows("second.csv"), 2);
    checkRow("second.csv", "allocate", early, 11, stream, "");
}

static aclrtStream shared;

static void cycleAndSwitch(size_t number) {
    for (int round = 0; round < 10; round++) {
        cycle(shared, 200);
        if (number == 0) OK(aclallocConfigure(round < 6 && round % 2 ? "trace=off" : "trace=trace.csv"));
    }
}

TEST(rows_of_many_threads_can_be_replayed) {
    enterNewFolder();
    shared = attachedStream(NULL);
    onThreads(4, cycleAndSwitch);
    OK(aclallocConfigure("trace=off"));
    CHECK_GE(checkRows("trace.csv"), 3 * 400);
}

static void *fromInnerStream(aclrtAllocator inner, size_t size) { return allocate(size, inner); }
static void toInnerStream(aclrtAllocator inner, void *block) { OK(aclallocFree(block, inner)); }
static void *itself(void *block) { return block; }

TEST_WITH(an_allocator_on_top_of_the_pool_is_recorded_once, TRACE, .variants = withAndWithoutDebug) {
    enterNewFolder();
    OK(aclallocConfigure(testVariant()));
    aclrtStream stream = newStream();
    OK(aclrtAllocatorRegister(stream, describe((Registration){.obj = attachedStream(NULL), .getAddr = itself,
                                                              .alloc = fromInnerStream, .free = toInnerStream})));
    cycle(stream, 3);
    CHECK_ALL_RETURNED();
    OK(aclallocConfigure("trace=off"));
    CHECK_EQ(checkRows("trace.csv"), 6);
}

TEST_WITH(a_file_that_cannot_be_written_changes_no_setting, TRACE) {
    enterNewFolder();
    aclrtStream stream = attachedStream(NULL);
    cycle(stream, 1);
    INVALID(aclallocConfigure("limit=0,debug=on,trace=missing/a.csv"), "no such file");
    INVALID(aclallocConfigure("trace=/dev/full"), "no space");
    INVALID(aclallocConfigure("trace=./trace.csv"), "going there already");
    INVALID(aclallocConfigure("trace=other.csv,limit=lots"), "lots");
    CHECK_NE(access("other.csv", F_OK), 0);
    cycle(stream, 1);
    CHECK_EQ(statistic("pending_bytes"), 0);
    OK(aclallocConfigure("trace=off"));
    CHECK_EQ(checkRows("trace.csv"), 4);
}

TEST_WITH(a_bad_file_in_the_environment_is_logged_once, .config = "trace=missing/a.csv") {
    enterNewFolder();
    captureLog();
    cycle(attachedStream(NULL), 3);
    const char *log = takeLog();
    CHECK_CONTAINS(log, "missing/a.csv");
    CHECK_EQ(countLines(log), 1);
}

/* The limit also holds for the files behind the fake's memory. */
TEST_WITH(a_full_disk_leaves_whole_rows_and_the_program_running, TRACE, .only = ON_HOST) {
    enterNewFolder();
    struct rlimit limit = {10000, 10000};
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    captureLog();
    cycle(attachedStream(NULL), 3000);
    OK(aclallocConfigure("trace=off"));
    CHECK_GE(checkRows("trace.csv"), 100);
    const char *log = takeLog();
    CHECK_CONTAINS(log, "has stopped");
    CHECK_EQ(countLines(log), 1);

    OK(aclallocWriteSnapshot("snapshot.json"));
    char *before = contentsOf("snapshot.json");
    for (int i = 0; i < 200; i++) allocate(1, NULL);
    FAILS(aclallocWriteSnapshot("snapshot.json"), ACL_ERROR_INVALID_FILE, "too large");
    CHECK_EQ(strcmp(contentsOf("snapshot.json"), before), 0);
}

static const char *const paces[] = {"busy", "stuck", NULL};

TEST_WITH(a_killed_process_leaves_whole_rows, TRACE, .variants = paces) {
    enterNewFolder();
    bool isBusy = testVariant() == paces[0];
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(60);
        cycle(attachedStream(NULL), isBusy ? SIZE_MAX : 1);
        pause();
    }
    while (sizeOf("trace.csv") < (isBusy ? 300 * KiB : strlen(HEADER) + 1)) sleepMilliseconds(1);
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    CHECK_GE(checkRows("trace.csv"), isBusy ? 3000 : 1);
}

static void cycleOnce(void) { cycle(shared, 1); }

static void recordUntilTheVeryEnd(void) {
    atStaticDestruction(cycleOnce);
    shared = attachedStream(NULL);
    cycleOnce();
}

TEST_WITH(the_exit_writes_the_last_rows, TRACE) {
    enterNewFolder();
    inForkedChild(recordUntilTheVeryEnd);
    CHECK_EQ(checkRows("trace.csv"), 4);
}

static void cycleInChild(void) {
    char path[64];
    snprintf(path, sizeof path, "trace-%d.csv", (int)getpid());
    useDevice(0);
    cycle(attachedStream(NULL), 5);
    OK(aclallocConfigure("trace=off"));
    if (strchr(testVariant(), '%')) CHECK_EQ(checkRows(path), 10);
}

static const char *const names[] = {"trace=trace.csv", "trace=trace-%p.csv", NULL};

TEST_WITH(a_forked_child_never_writes_to_its_parents_file, .only = ON_HOST, .variants = names) {
    char path[64];
    snprintf(path, sizeof path, testVariant() == names[0] ? "trace.csv" : "trace-%d.csv", (int)getpid());
    enterNewFolder();
    OK(aclallocConfigure(testVariant()));
    cycle(attachedStream(NULL), 1);
    inForkedChild(cycleInChild);
    OK(aclallocConfigure("trace=off"));
    CHECK_EQ(checkRows(path), 2);
}

static size_t occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

TEST_WITH(a_snapshot_holds_the_blocks_and_the_latest_events, .config = "history=5") {
    enterNewFolder();
    UserAllocator user = {0};
    aclrtStream stream = attachedStream("tag=kv");
    const char *text;
    char line[256];
    cycle(stream, 10);
    void *block = allocate(4321, stream);
    allocate(1234, streamWith(&user));
    OK(aclallocGetSnapshot(&text));
    snprintf(line, sizeof line, "{\"address\": \"%p\", \"size\": 4321, \"stream\": \"%p\", \"tag\": \"kv\"", block,
             stream);
    CHECK_CONTAINS(text, line);
    CHECK_EQ(occurrences(text, "\"allocator\": \"user\""), 1);
    CHECK_EQ(occurrences(text, "\"action\""), 5);
    CHECK_EQ(occurrences(text, "\"size\": 1234"), 2);
    OK(aclallocConfigure("history=off"));
    OK(aclallocWriteSnapshot("snapshot.json"));
    CHECK_CONTAINS(contentsOf("snapshot.json"), line);
    CHECK_CONTAINS(contentsOf("snapshot.json"), "\"history\": []");
    FAILS(aclallocWriteSnapshot("missing/a.json"), ACL_ERROR_INVALID_FILE, "missing/a.json");
    INVALID(aclallocWriteSnapshot(NULL), "path");
    INVALID(aclallocGetSnapshot(NULL), "text");
}

TEST(metrics_and_snapshots_make_no_driver_call) {
    const char *text;
    OK(aclallocGetMetrics(&text));
    CHECK_EQ(strlen(text), 0);
    allocate(4321, attachedStream("tag=kv"));
    uint64_t calls = statistic("driver_calls");
    OK(aclallocGetSnapshot(&text));
    OK(aclallocGetMetrics(&text));
    CHECK_EQ(statistic("driver_calls"), calls);
    CHECK_CONTAINS(text, "\naclalloc_live_bytes{device=\"0\"} 4321\n");
    CHECK_CONTAINS(text, "\naclalloc_tag_alloc_total{device=\"0\",tag=\"kv\"} 1\n");
    INVALID(aclallocGetMetrics(NULL), "text");
}
