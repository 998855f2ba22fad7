#include <stdarg.h>
#include <unistd.h>

#include "folder.h"
#include "test.h"

/* A copy of standard error, which a test may redirect. */
static int reports;

__attribute__((constructor)) static void openReports(void) { reports = dup(STDERR_FILENO); }

/* Both ends use _exit: other threads may be inside the library, or waiting at a gate. */
void skipTest(const char *reason) {
    dprintf(reports, "%s", reason);
    removeFolder();
    _exit(SKIPPED_STATUS);
}

void failAt(const char *at, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dprintf(reports, "%s: ", at);
    vdprintf(reports, format, arguments);
    dprintf(reports, "\n");
    va_end(arguments);
    removeFolder();
    _exit(EXIT_FAILURE);
}

void checkCode(const char *at, const char *call, int code, int expected) {
    if (code != expected) failAt(at, "%s gave %d instead of %d", call, code, expected);
}

void checkContains(const char *at, const char *text, const char *part) {
    if (!strcasestr(text, part)) failAt(at, "\"%s\" is not in \"%s\"", part, text);
}

void checkErrorText(const char *at, const char *cause) {
    const char *text = aclGetRecentErrMsg();
    if (!text || !*text) failAt(at, "the call left no error text");
    checkContains(at, text, cause);
}
