#include "object_scenes.h"

#include <glob.h>

#include "driver.h"
#include "threads.h"

bool isDone(aclallocStream stream) {
    bool done = false;
    OK(aclallocStreamQuery(stream, &done));
    return done;
}

bool isHeldUp(aclallocStream stream) {
    sleepMilliseconds(20);
    return !isDone(stream);
}

aclallocStream wrapped(aclrtStream native) {
    aclallocStream stream;
    OK(aclallocStreamWrap(&stream, 0, native));
    return stream;
}

aclrtStream foreignStream(void) {
    if (runningOn(ON_CUDA)) useCudaDevice(0);
    return newStream();
}

void destroyForeign(aclrtStream native) {
    OK(runningOn(ON_CUDA) ? CU(cuStreamDestroy_v2)(native) : aclrtDestroyStreamForce(native));
}

PendingRead holdReadOf(aclallocBuffer buffer, aclallocStream reader) {
    useDevice(0);
    PendingRead read = {.size = SIZE, .copy = pinnedBuffer(SIZE)};
    OK(aclallocFill(buffer, OLD_BYTE, reader));
    OK(aclallocStreamSynchronize(reader));
    read.gate = holdStream(nativeOf(reader));
    OK(aclallocCopyToHost(read.copy, buffer, 0, SIZE, reader));
    return read;
}

void finishRead(PendingRead read, aclallocStream reader) {
    openGate(read.gate);
    OK(aclallocStreamSynchronize(reader));
    CHECK_HOST_BYTES(read.copy, read.size, OLD_BYTE);
}

void overwriteNextBlocks(aclallocAllocator allocator) {
    aclallocStream writer = streamObject(0);
    aclallocBuffer blocks[4];
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) {
        blocks[i] = bufferFrom(allocator, SIZE);
        OK(aclallocFill(blocks[i], NEW_BYTE, writer));
    }
    OK(aclallocStreamSynchronize(writer));
    for (size_t i = 0; i < COUNT_OF(blocks); ++i) OK(aclallocBufferRelease(blocks[i]));
}

void countCall(void *calls) { __atomic_add_fetch((int *)calls, 1, __ATOMIC_SEQ_CST); }

void countDeletion(void *address, void *calls) {
    CHECK(address);
    countCall(calls);
}

int countOf(int *calls) { return __atomic_load_n(calls, __ATOMIC_SEQ_CST); }

void awaitDropThreads(void) {
    for (bool isRunning = true; isRunning; sleepMilliseconds(1)) {
        glob_t names;
        CHECK_EQ(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
        isRunning = false;
        for (size_t i = 0; i < names.gl_pathc; ++i) {
            char name[32];
            FILE *file = fopen(names.gl_pathv[i], "r");
            if (!file) continue;
            isRunning |= fgets(name, sizeof name, file) && strstr(name, "aclalloc-drop");
            fclose(file);
        }
        globfree(&names);
    }
}
