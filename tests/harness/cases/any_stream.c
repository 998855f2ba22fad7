/* What adapters use when their runtime names no stream, or frees what it allocated elsewhere. */
#include <time.h>

#include "graph.h"
#include "pending_read.h"

TEST_WITH(a_block_for_any_stream_waits_for_earlier_work_on_its_bytes, .only = ON_CUDA) {
    aclrtStream own = attachedStream(NULL), other = newStream();
    void *earlier = allocate(4 * MiB, own), *block;
    PendingRead read = holdRead(earlier, 4 * MiB, own, holdStreamBriefly);
    OK(aclallocFree(earlier, own));
    OK(aclallocMallocForAnyStream(&block, 4 * MiB, 0, own));
    CHECK_EQ(block, earlier);
    fill(block, 4 * MiB, NEW_BYTE, other);
    finish(other);
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_failed_wait_gives_the_block_back, .only = ON_FAKE) {
    aclrtStream stream = attachedStream(NULL);
    void *block = &block;
    CU(fakeCudaFailCall)("cuEventSynchronize", 1, CUDA_ERROR_UNKNOWN, 0);
    CHECK_NE(aclallocMallocForAnyStream(&block, MiB, 0, stream), ACL_SUCCESS);
    CHECK(block == NULL && statistic("live_bytes") == 0);
}

TEST_WITH(a_block_for_any_stream_spoils_no_capture, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream("");
    void *block;
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(aclallocMallocForAnyStream(&block, MiB, 0, stream));
    endCapture(stream, 1);
}

static double milliseconds(void) {
    struct timespec now;
    CHECK_EQ(clock_gettime(CLOCK_MONOTONIC, &now), 0);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

TEST_WITH(the_legacy_stream_is_waited_for_once_an_announced_capture_had_time_to_start, .only = ON_FAKE) {
    useCudaDevice(0);
    void *block;
    OK(aclallocBeginCapture(0, 1));
    double start = milliseconds();
    OK(aclallocMallocForAnyStream(&block, MiB, 0, NULL));
    CHECK_GE(milliseconds() - start, 50);
    CHECK_EQ(CU(fakeCudaCallCount)("cuStreamSynchronize"), 1);
}

TEST(only_the_start_of_a_live_block_is_ours) {
    void *block;
    INVALID(aclallocMallocForAnyStream(NULL, MiB, ACLALLOC_DEVICE_CPU, NULL), "ptr is NULL");
    OK(aclallocMallocForAnyStream(&block, MiB, ACLALLOC_DEVICE_CPU, NULL));
    CHECK(aclallocOwnsPointer(block));
    CHECK(!aclallocOwnsPointer((char *)block + 512) && !aclallocOwnsPointer(&block));
    CHECK(!aclallocOwnsPointer(NULL));
    OK(aclallocFreeOnOwnStream(block));
    CHECK(!aclallocOwnsPointer(block));
}
