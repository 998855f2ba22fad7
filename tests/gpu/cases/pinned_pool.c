/* Kernels read and write the pinned pool's blocks where they lie. */
#include <sys/wait.h>
#include <unistd.h>

#include "patterns.h"

static const size_t sizes[] = {4 * KiB, 9 * MiB};

TEST(the_cpu_gets_no_block_that_a_kernel_still_reads) {
    aclrtStream stream = attachedStream("memory=pinned_host");
    for (size_t i = 0; i < COUNT_OF(sizes); ++i) {
        Patterned old = allocatePatterned(sizes[i], stream);
        finishAndJudge(stream);
        KernelGate *gate = closeKernelGate(stream);
        EXPECT_AND_FREE(old, stream);
        /* A new range is pinned for the larger one, which must not wait for the held stream. */
        void *next = memset(allocate(sizes[i], stream), 0xEE, sizes[i]);
        CHECK_NE(stateOf(gate), GATE_EXPIRED);
        openKernelGate(gate);
        OK(aclallocFree(next, stream));
        finishAndJudge(stream);
    }
    CHECK_ALL_RETURNED();
}

/* A fork must leave the parent with the very pages that the device uses. */
TEST(the_device_sees_what_the_cpu_writes_after_a_fork) {
    aclrtStream stream = attachedStream("memory=pinned_host");
    char *block = memset(allocate(sizes[1], stream), 7, sizes[1]);
    void *buffer = deviceBuffer(sizes[1]);
    int ends[2], status;
    CHECK_EQ(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) _exit(read(ends[0], &status, 1) == 1 && block[sizes[1] - 1] != 0 ? 0 : 1);
    queueCopy(buffer, memset(block, 9, sizes[1]), sizes[1], stream);
    CHECK_EQ(write(ends[1], "", 1), 1);
    CHECK_BYTES(buffer, sizes[1], 9, stream);
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}
