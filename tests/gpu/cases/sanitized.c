/* What gpu-check also runs under compute-sanitizer, which must find a fault in each wrong_ case and none in the
 * other. Without it they all pass, since the faults stay within the pool's memory. */
#include "patterns.h"

#define SIZE 1000

TEST_WITH(right_use, FOR_EACH_STREAM_KIND) {
    aclrtStream stream = streamOfVariant();
    for (size_t size = SIZE; size < 64 * MiB; size *= 8) {
        Patterned first = allocatePatterned(size, stream), second = allocatePatterned(size + 4, stream);
        EXPECT_AND_FREE(first, stream);
        EXPECT_AND_FREE(second, stream);
    }
    finishAndJudge(stream);
    CHECK_ALL_RETURNED();
}

TEST(wrong_by_one_word) {
    aclrtStream stream = cudaStream();
    EXPECT_PATTERN(writePattern(allocate(SIZE, stream), SIZE + 4, stream), stream);
    finishAndJudge(stream);
}

TEST(wrong_after_the_free) {
    aclrtStream stream = cudaStream();
    allocate(SIZE, stream);
    Patterned block = allocatePatterned(SIZE, stream);
    OK(aclallocFree(block.address, stream));
    EXPECT_PATTERN(block, stream);
    finishAndJudge(stream);
}
