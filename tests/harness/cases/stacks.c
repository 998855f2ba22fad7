/* stacks=on in C, and failure_snapshot. */
#include <unistd.h>

#include "capture.h"
#include "folder.h"
#include "threads.h"
#include "user_allocator.h"

#define STACKS .config = "stacks=on"
#define NOT_INLINED __attribute__((noinline))

static const char *const sources[] = {"allocator=pool", "allocator=direct", "user", NULL};
static UserAllocator user;
static aclrtStream stream;

/* Where the last call of `keep` allocated, as a message has it. */
static char site[256];

static NOT_INLINED void *keep(size_t size) {
    void *block = NULL;
    snprintf(site, sizeof site, "%s:%d in keep", __FILE__, __LINE__ + 1);
    const aclError code = aclallocMalloc(&block, size, stream);
    return code == ACL_SUCCESS ? block : NULL;
}

static const char *snapshot(void) {
    const char *text;
    OK(aclallocGetSnapshot(&text));
    return text;
}

/* The program's file may have been stripped. */
static void requireLines(void) {
    void *block = keep(1);
    const bool hasLines = strstr(snapshot(), "stacks.c");
    CHECK_CONTAINS(snapshot(), "\"stack\": 0");
    OK(aclallocFree(block, stream));
    if (!hasLines && runningOn(ON_GPU)) skipTest("the program has no debugging information");
}

TEST_WITH(the_error_names_the_line_that_has_kept_growing, .config = "stacks=on,limit=34MiB") {
    stream = newStream();
    requireLines();
    for (int layer = 0; layer < 4; layer++) allocate(MiB, stream);
    do OK(aclallocFree(allocate(1000, stream), stream));
    while (keep(4 * MiB));
    const char *error = aclGetRecentErrMsg();
    CHECK_CONTAINS(error, site);
    CHECK_CONTAINS(error, " blocks and has kept growing; ");
    CHECK_CONTAINS(error, " in allocate holds 4.0 MiB in 4 blocks. To make room");
}

static void leakTwice(void) {
    stream = strcmp(testVariant(), "user") == 0 ? streamWith(&user) : attachedStream(testVariant());
    CHECK(keep(1000) && keep(24));
}

static void leakInChild(void) { inForkedChild(leakTwice); }

TEST_WITH(the_leak_report_names_sites, .config = "stacks=on,debug=on", .only = ON_HOST, .variants = sources) {
    const char *errors = outputOf(STDERR_FILENO, leakInChild);
    CHECK_CONTAINS(errors, "was never freed; it was allocated at ");
    CHECK_CONTAINS(errors, " in keep holds 1.0 KiB in 2 blocks\n");
}

static NOT_INLINED size_t descend(size_t depth) {
    volatile size_t below = depth > 0 ? descend(depth - 1) : keep(1) != NULL;
    return below;
}

TEST_WITH(deep_recursion_gives_a_shorter_stack, STACKS, .only = ON_HOST) {
    stream = newStream();
    CHECK(descend(10000));
    CHECK_CONTAINS(snapshot(), "\"frames\": [\n{\"function\": \"keep\"");
    CHECK_CONTAINS(snapshot(), "\"stacks\": [\n[0,1,1,1,");
    CHECK_LE(strlen(strstr(snapshot(), "\"stacks\"")) - strlen(strstr(snapshot(), "\"devices\"")), 600);
}

TEST_WITH(a_failures_snapshot_has_the_blocks_of_a_users_allocator, .config = "failure_snapshot=oom.json",
          .only = ON_HOST) {
    enterNewFolder();
    stream = streamWith(&user);
    CHECK(keep(1234) && access("oom.json", F_OK) != 0);
    stream = newStream();
    CHECK(!keep((size_t)1 << 45));
    static char text[16 * KiB];
    FILE *file = fopen("oom.json", "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    CHECK_CONTAINS(text, "\"size\": 1234, ");
    CHECK_CONTAINS(text, "\"allocator\": \"user\"");
    CHECK_CONTAINS(text, "\"action\": \"allocate failure\", \"address\": \"0x0\", \"size\": 35184372088832");
}
