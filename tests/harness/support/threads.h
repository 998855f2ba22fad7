/* Threads and child processes, and what tests need to coordinate them. */
#ifndef HARNESS_THREADS_H
#define HARNESS_THREADS_H

#include <pthread.h>

#include "test.h"

typedef void (*ThreadBody)(void *argument);

pthread_t startThread(ThreadBody body, void *argument);
void joinThread(pthread_t thread);

/* Runs `body` on a new thread, which has no context, and waits for that thread to end. */
void onNewThread(ThreadBody body, void *argument);

/* Runs `body` on several threads at once, and gives each its number. */
void onThreads(size_t count, void (*body)(size_t number));

/* Runs `body` in a forked child, and fails unless the child exits with status 0. */
void inForkedChild(void (*body)(void));
/* Likewise, and leaves the verdict on its wait status to the caller. */
int statusOfForkedChild(void (*body)(void));

/* A flag that is raised once. It starts as all zeros. */
typedef struct Flag {
    bool raised;
} Flag;

void raiseFlag(Flag *flag);
bool flagIsRaised(const Flag *flag);
void awaitFlag(const Flag *flag);

void sleepMilliseconds(unsigned milliseconds);

/* A number below `bound`. The same first `state` gives the same sequence. */
size_t randomBelow(uint64_t *state, size_t bound);

#endif
