/* What the tests of objects set up and watch: held reads, foreign streams and counted calls. */
#ifndef HARNESS_OBJECT_SCENES_H
#define HARNESS_OBJECT_SCENES_H

#include "objects.h"
#include "pending_read.h"

/* Of the buffers that the functions below read and overwrite. */
#define SIZE (64 * KiB)

bool isDone(aclallocStream stream);

/* Work that is free to run gets time to do so first. */
bool isHeldUp(aclallocStream stream);

aclallocStream wrapped(aclrtStream native);

/* A stream that the library has not made, where there is such a thing. */
aclrtStream foreignStream(void);

void destroyForeign(aclrtStream native);

/* Fills the buffer with OLD_BYTE, and queues a copy out of it behind a gate. */
PendingRead holdReadOf(aclallocBuffer buffer, aclallocStream reader);

void finishRead(PendingRead read, aclallocStream reader);

/* Takes whatever the allocator would hand out next, and overwrites it. */
void overwriteNextBlocks(aclallocAllocator allocator);

void countCall(void *calls);
void countDeletion(void *address, void *calls);
int countOf(int *calls);

/* The checks at a test's end must not meet a library thread that is still inside the driver. */
void awaitDropThreads(void);

#endif
