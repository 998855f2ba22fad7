/* Which streams a free waits for, and the frees that have nothing to do. */
#include <unistd.h>

#include "capture.h"
#include "graph.h"
#include "pending_read.h"
#include "threads.h"

#define SIZE (4 * MiB)

TEST_WITH(recording_a_blocks_own_stream_delays_nothing, .only = ON_FAKE) {
    aclrtStream stream = attachedStream(NULL);
    void *block = allocate(KiB, stream);
    OK(aclallocRecordStream(block, stream));
    OK(aclallocFreeOnOwnStream(block));
    CHECK_EQ(CU(fakeCudaCallCount)("cuEventRecord"), 0);
}

TEST_WITH(a_stream_that_is_recorded_and_frees_is_fenced_once, .only = ON_FAKE) {
    aclrtStream reader = newStream();
    void *block = allocate(KiB, attachedStream(NULL));
    OK(aclallocRecordStream(block, reader));
    OK(aclallocFree(block, reader));
    CHECK_EQ(CU(fakeCudaCallCount)("cuEventRecord"), 1);
}

TEST_WITH(a_block_that_a_side_stream_frees_is_not_reused_in_the_capture, FOR_EACH_CAPTURE) {
    aclrtStream stream = capturableStream(""), side = capturableStream("");
    beginCapture(stream, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    void *shared = allocate(SIZE, stream);
    join(stream, side);
    fill(shared, SIZE, OLD_BYTE, side);
    OK(aclallocFree(shared, side));
    CHECK(!overlap(allocateFilled(SIZE, NEW_BYTE, stream), SIZE, shared, SIZE));
    join(side, stream);
    replay(endCapture(stream, 1), stream);
}

TEST_WITH(a_capture_that_records_a_block_leaves_its_other_records, FOR_EACH_CAPTURE) {
    aclrtStream owner = capturableStream(""), capturing = capturableStream(""), reader = newStream();
    void *block = allocate(SIZE, owner);
    OK(aclallocRecordStream(block, reader));
    beginCapture(capturing, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(aclallocRecordStream(block, capturing));
    destroyGraph(endCapture(capturing, 1));
    trim(0);
    PendingRead read = holdRead(block, SIZE, reader, holdStream);
    OK(aclallocFree(block, owner));
    finish(capturing);
    CHECK(!overlap(allocateAndOverwrite(SIZE, owner), SIZE, block, SIZE));
    CHECK_READ_OLD_BYTES(read);
}

TEST_WITH(a_free_on_another_devices_legacy_stream_waits_for_that_stream, .only = ON_FAKE) {
    useCudaDevice(0);
    void *block = allocate(SIZE, CU_STREAM_LEGACY);
    useCudaDevice(1);
    Gate *gate = holdStream(CU_STREAM_LEGACY);
    OK(aclallocFree(block, CU_STREAM_LEGACY));
    useCudaDevice(0);
    CHECK(!overlap(allocate(SIZE, CU_STREAM_LEGACY), SIZE, block, SIZE));
    openGate(gate);
}

static aclrtStream parentsStream;
static Registration with;
static void *inherited;

static void freeAndRead(void) {
    unsigned char *bytes = with.getAddr(inherited);
    with.free(with.obj, inherited);
    CHECK_EQ(with.getAddr(inherited), bytes);
    CHECK_HOST_BYTES(bytes, SIZE, OLD_BYTE);
}

TEST_WITH(the_free_callback_leaves_a_forked_childs_inherited_block, .only = ON_HOST, FOR_EACH_ALLOCATOR) {
    with = registrationOf(parentsStream = attachedStream(testVariant()));
    inherited = with.alloc(with.obj, SIZE);
    fill(with.getAddr(inherited), SIZE, OLD_BYTE, parentsStream);
    finish(parentsStream);
    inForkedChild(freeAndRead);
}

static void freeAfterTheDriversShutdown(void) {
    aclrtStream stream = attachedStream(testVariant()), other = newStream();
    void *block = allocate(KiB, stream);
    CU(fakeCudaFailCall)("any", 1, CUDA_ERROR_DEINITIALIZED, true);
    OK(aclallocFree(block, other));
}

static void freeInChild(void) { inForkedChild(freeAfterTheDriversShutdown); }

TEST_WITH(a_block_that_is_freed_after_the_drivers_shutdown_is_no_leak, .only = ON_FAKE, .config = "debug=on",
          FOR_EACH_ALLOCATOR) {
    const char *errors = outputOf(STDERR_FILENO, freeInChild);
    if (*errors) FAIL("the process wrote: %s", errors);
}
