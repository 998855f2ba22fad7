/* Machines and drivers on which other allocators have failed. */
#include <sys/resource.h>
#include <unistd.h>

#include "driver.h"
#include "pending_read.h"
#include "threads.h"

#define SIZE (4 * MiB)

static void checkBlocksWork(aclrtStream stream) {
    void *small = allocateFilled(KiB, 1, stream), *large = allocateFilled(SIZE, 2, stream);
    CHECK_BYTES(small, KiB, 1, stream);
    CHECK_BYTES(large, SIZE, 2, stream);
    OK(aclallocFree(small, stream));
    OK(aclallocFree(large, stream));
    CHECK_ALL_RETURNED();
}

static void cleanUpWithNoContext(void *block) {
    OK(aclallocRecordStream(block, CU_STREAM_LEGACY));
    OK(aclallocFree(block, NULL));
    OK(aclallocTrim(0, 0, NULL));
    OK(aclallocTrim(1, 0, NULL));
    aclallocTorchEmptyCache();
    OK(aclallocConfigure("limit=50%"));
    OK(aclallocSleep(0, NULL, ACLALLOC_SLEEP_KEEP));
    OK(aclallocWake(0, NULL));
    CHECK_EQ(statisticOf(0, "reserved_bytes") + statisticOf(1, "reserved_bytes"), 0);
}

/* A context costs hundreds of MiB, on a card that may belong to another process. */
TEST_WITH(a_program_on_device_one_starts_no_context_on_device_zero, FOR_EACH_ALLOCATOR, .only = ON_FAKE) {
    useCudaDevice(1);
    onNewThread(cleanUpWithNoContext, allocateFilled(SIZE, 1, attachedStream(testVariant())));
    CHECK_EQ(fakeLedger().retains[0], 0);
}

TEST_WITH(a_green_contexts_stream_shares_the_pool, .only = ON_FAKE, .config = "limit=4MiB") {
    useCudaDevice(1);
    aclrtStream green = newStream();
    CU(fakeCudaLeavePrimaryContext)(green, 1);
    void *block = allocate(SIZE, green);
    PendingRead read = holdRead(block, SIZE, green, holdStreamBriefly);
    OK(aclallocFree(block, green));
    allocateAndOverwrite(SIZE, newStream());
    CHECK_READ_OLD_BYTES(read);
    CHECK_EQ(statisticOf(1, "alloc_count"), 2);
}

TEST_WITH(a_created_contexts_stream_is_refused, .only = ON_FAKE) {
    useCudaDevice(0);
    aclrtStream foreign = newStream();
    void *refused;
    CU(fakeCudaLeavePrimaryContext)(foreign, 0);
    FAILS(aclallocMalloc(&refused, SIZE, foreign), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "primary");
    FAILS(aclallocAttach(foreign, NULL), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "primary");
}

TEST_WITH(a_destroyed_context_is_blamed_on_a_device_reset, .only = ON_FAKE) {
    aclrtStream stream = attachedStream(NULL);
    void *refused;
    CU(fakeCudaFailCall)("memory", 1, CUDA_ERROR_CONTEXT_IS_DESTROYED, 1);
    FAILS(aclallocMalloc(&refused, SIZE, stream), ACL_ERROR_RT_DRV_INTERNAL_ERROR, "cudaDeviceReset");
}

TEST_WITH(a_virtual_gpu_may_claim_pages_and_refuse_addresses, .only = ON_FAKE,
          .environment = "FAKE_CUDA_FAIL=cuMemAddressReserve:1:801:always") {
    checkBlocksWork(newStream());
}

TEST_WITH(under_wsl_pages_are_not_rdma_capable, .only = ON_FAKE,
          .environment = "FAKE_CUDA_RDMA=broken WSL_DISTRO_NAME=Debian") {
    checkBlocksWork(newStream());
    CHECK_GE(CU(fakeCudaCallCount)("cuMemSetAccess"), 1);
}

TEST_WITH(not_ready_from_a_mapping_means_out_of_memory, .only = ON_FAKE) {
    aclrtStream stream = newStream();
    void *refused;
    CU(fakeCudaFailCall)("cuMemSetAccess", 1, CUDA_ERROR_NOT_READY, 1);
    OUT_OF_MEMORY(aclallocMalloc(&refused, SIZE, stream));
    CU(fakeCudaClearFailures)();
    checkBlocksWork(stream);
}

static size_t addressesInUse(void) {
    size_t pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%zu", &pages) == 1);
    fclose(file);
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

TEST_WITH(the_pool_leaves_the_program_some_addresses, .only = ON_HOST) {
    aclrtStream stream = newStream();
    finish(stream);
    size_t most = addressesInUse() + 4 * GiB + 128 * MiB;
    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){most, most}), 0);
    checkBlocksWork(stream);
    void *volatile own = malloc(GiB);
    CHECK(own);
    free(own);
}

static void expectTheDriverBlamed(void) {
    CHECK_EQ(aclrtSetDevice(0), ACL_ERROR_RT_DRV_INTERNAL_ERROR);
    const char *text = aclGetRecentErrMsg();
    CHECK(strstr(text, "repair the driver") && !strstr(text, "fork"));
}

TEST_WITH(a_broken_driver_is_not_blamed_on_a_fork, .only = ON_FAKE, .environment = "FAKE_CUDA_INIT_RESULT=803") {
    inForkedChild(expectTheDriverBlamed);
}

static void expectTheForkBlamed(void) { FAILS(aclrtSetDevice(0), ACL_ERROR_RT_DRV_INTERNAL_ERROR, "fork"); }

TEST_WITH(a_fork_is_named_when_another_library_had_started_cuda, .only = ON_CUDA) {
    useCudaDevice(0);
    inForkedChild(expectTheForkBlamed);
}

/* This is all that a library sees which is first loaded in the child. */
TEST_WITH(a_fork_is_named_when_the_driver_will_not_initialise, .only = ON_FAKE,
          .environment = "FAKE_CUDA_INIT_RESULT=3") {
    expectTheForkBlamed();
}
