/* Two processes on one card. gpu-check runs these on a real one. */
#include <signal.h>
#include <unistd.h>

#include "device.h"
#include "driver.h"
#include "partner.h"

#define SIZE (48 * MiB)

static void cacheAndRest(Partner asker) {
    aclrtStream stream = attachedStream(NULL);
    void *kept = allocateFilled(MiB, 1, stream);
    OK(aclallocFree(allocateFilled(SIZE, 2, stream), stream));
    finish(stream);
    meet(asker);
    meet(asker);
    CHECK_LE(statistic("reserved_bytes"), 64 * MiB - SIZE);
    CHECK_BYTES(kept, MiB, 1, stream);
}

TEST(a_neighbour_lends_its_idle_memory) {
    shareCard("group_limit=64MiB");
    Partner lender = startPartner(cacheAndRest);
    aclrtStream stream = attachedStream(NULL);
    meet(lender);
    CHECK_BYTES(allocateFilled(SIZE, 3, stream), SIZE, 3, stream);
    meet(lender);
    awaitPartner(lender);
}

static void publishWeights(Partner reader) {
    aclrtStream stream = newStream();
    void *weights;
    int32_t isFirst;
    OK(aclallocOpenShared(&weights, "weights", SIZE, 0, &isFirst));
    CHECK_EQ(isFirst, 1);
    CHECK_BYTES(weights, SIZE, 0, stream);
    meet(reader);
    fill(weights, SIZE, 4, stream);
    OK(aclallocPublishShared(weights));
    meet(reader);
}

/* Two copies would not fit. */
TEST(shared_weights_are_held_once_and_outlive_the_first_process) {
    shareCard("group_limit=64MiB");
    Partner first = startPartner(publishWeights);
    aclrtStream stream = attachedStream(NULL);
    void *weights, *block;
    int32_t isFirst;
    meet(first);
    OK(aclallocOpenShared(&weights, "weights", SIZE, 0, &isFirst));
    CHECK_EQ(isFirst, 0);
    haltPartner(first, SIGKILL);
    CHECK_BYTES(weights, SIZE, 4, stream);
    OUT_OF_MEMORY(aclallocMalloc(&block, SIZE, stream));
    OK(aclallocCloseShared(weights));
    allocate(SIZE, stream);
}

/* NCCL finds the handle behind a buffer in this way, and exports it. */
TEST_WITH(the_pools_pages_can_be_exported, .only = ON_CUDA) {
    const int asDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    void *block = allocate(4 * MiB, attachedStream(NULL));
    int isOffered, file;
    OK(CU(cuDeviceGetAttribute)(&isOffered, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 0));
    if (!isOffered) skipTest("the device cannot export pages");
    CUmemGenericAllocationHandle handle;
    OK(CU(cuMemRetainAllocationHandle)(&handle, block));
    OK(CU(cuMemExportToShareableHandle)(&file, handle, asDescriptor, 0));
    OK(CU(cuMemRelease)(handle));
    OK(close(file));
}
