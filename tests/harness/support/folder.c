#include "folder.h"

#include <ftw.h>
#include <limits.h>
#include <unistd.h>

#include "driver.h"

enum { OPEN_FOLDERS = 4 };

static char folder[PATH_MAX];
static pid_t owner;

static int removeEntry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

void removeFolder(void) {
    if (getpid() == owner) nftw(folder, removeEntry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *makeFolder(void) {
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/aclalloc-test-XXXXXX", parent && *parent == '/' ? parent : "/tmp");
    CHECK(mkdtemp(folder));
    owner = getpid();
    CHECK_EQ(atexit(removeFolder), 0);
    return folder;
}

void enterNewFolder(void) {
    if (runningOn(ON_CUDA)) CHECK(CU(cuInit)); /* it may be found by a relative path */
    CHECK_EQ(chdir(makeFolder()), 0);
}
