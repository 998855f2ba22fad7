/* What the manual's C blocks take for granted. */
#include <acl/acl.h>
#include <aclalloc.h>
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "../../../c_examples/check.h"

size_t size = 1 << 20;
cudaStream_t stream, side;
cudaEvent_t forked, joined;
cudaGraph_t graph;
void *scratch, *cache;

int dropOldestEntry(void *entries) { return entries != NULL; }

#include "outside.inc"

int main(void) {
    aclrtStream streams[2];
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&streams[0]));
    CHECK(aclrtCreateStream(&streams[1]));
    stream = streams[0], side = streams[1];
    REQUIRE(cudaEventCreateWithFlags(&forked, cudaEventDisableTiming) == cudaSuccess);
    REQUIRE(cudaEventCreateWithFlags(&joined, cudaEventDisableTiming) == cudaSuccess);
    {
#include "inside.inc"
    }
    CHECK(aclrtSynchronizeDevice());
    return 0;
}
