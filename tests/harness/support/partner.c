#include "partner.h"

#include <limits.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "folder.h"

void shareCard(const char *settings) {
    const char *folder = makeFolder();
    char all[2 * PATH_MAX];
    CHECK_EQ(setenv("FAKE_CUDA_SHARED", folder, 1), 0);
    if (!settings) return;
    snprintf(all, sizeof all, "%s,group=%s/group,%s", getenv("ACLALLOC_CONFIG"), folder, settings);
    CHECK_EQ(setenv("ACLALLOC_CONFIG", all, 1), 0);
}

Partner startPartner(void (*body)(Partner test)) {
    int ends[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    pid_t child = fork();
    CHECK(child >= 0);
    close(ends[child == 0]);
    if (child > 0) return (Partner){child, ends[1]};
    body((Partner){getppid(), ends[0]});
    exit(EXIT_SUCCESS);
}

void tell(Partner partner, const void *bytes, size_t size) {
    CHECK_EQ(send(partner.line, bytes, size, MSG_NOSIGNAL), size);
}

void hear(Partner partner, void *bytes, size_t size) {
    if (recv(partner.line, bytes, size, MSG_WAITALL) != (ssize_t)size)
        FAIL("process %d has ended too early", partner.pid);
}

void meet(Partner partner) {
    char byte = 0;
    tell(partner, &byte, 1);
    hear(partner, &byte, 1);
}

void awaitPartner(Partner partner) {
    int status;
    CHECK_EQ(waitpid(partner.pid, &status, 0), partner.pid);
    if (status != 0) FAIL("process %d ended with wait status %#x", partner.pid, (unsigned)status);
    close(partner.line);
}

void haltPartner(Partner partner, int signalNumber) {
    CHECK_EQ(kill(partner.pid, signalNumber), 0);
    CHECK_EQ(waitpid(partner.pid, NULL, WUNTRACED), partner.pid);
    if (signalNumber == SIGKILL) close(partner.line);
}
