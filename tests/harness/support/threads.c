#include "threads.h"

#include <sys/wait.h>
#include <unistd.h>

enum { MAX_THREADS = 16 };

typedef struct Start {
    ThreadBody body;
    void *argument;
} Start;

static void *begin(void *boxed) {
    Start start = *(Start *)boxed;
    free(boxed);
    start.body(start.argument);
    return NULL;
}

pthread_t startThread(ThreadBody body, void *argument) {
    Start *start = malloc(sizeof *start);
    CHECK(start);
    *start = (Start){body, argument};
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, begin, start), 0);
    return thread;
}

void joinThread(pthread_t thread) { CHECK_EQ(pthread_join(thread, NULL), 0); }

void onNewThread(ThreadBody body, void *argument) { joinThread(startThread(body, argument)); }

typedef struct Member {
    void (*body)(size_t number);
    size_t number;
    pthread_barrier_t *allStarted;
    pthread_t thread;
} Member;

static void runMember(void *argument) {
    Member *member = argument;
    pthread_barrier_wait(member->allStarted);
    member->body(member->number);
}

void onThreads(size_t count, void (*body)(size_t number)) {
    Member members[MAX_THREADS];
    pthread_barrier_t allStarted;
    CHECK_LE(count, MAX_THREADS);
    CHECK_EQ(pthread_barrier_init(&allStarted, NULL, (unsigned)count), 0);
    for (size_t i = 0; i < count; ++i) {
        members[i] = (Member){.body = body, .number = i, .allStarted = &allStarted};
        members[i].thread = startThread(runMember, &members[i]);
    }
    for (size_t i = 0; i < count; ++i) joinThread(members[i].thread);
    pthread_barrier_destroy(&allStarted);
}

int statusOfForkedChild(void (*body)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        body();
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status;
}

void inForkedChild(void (*body)(void)) {
    int status = statusOfForkedChild(body);
    if (status != 0) FAIL("the forked child ended with wait status %#x", (unsigned)status);
}

static pthread_mutex_t flagLock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t someFlagRaised = PTHREAD_COND_INITIALIZER;

void raiseFlag(Flag *flag) {
    pthread_mutex_lock(&flagLock);
    flag->raised = true;
    pthread_cond_broadcast(&someFlagRaised);
    pthread_mutex_unlock(&flagLock);
}

bool flagIsRaised(const Flag *flag) {
    pthread_mutex_lock(&flagLock);
    bool raised = flag->raised;
    pthread_mutex_unlock(&flagLock);
    return raised;
}

void awaitFlag(const Flag *flag) {
    pthread_mutex_lock(&flagLock);
    while (!flag->raised) pthread_cond_wait(&someFlagRaised, &flagLock);
    pthread_mutex_unlock(&flagLock);
}

void sleepMilliseconds(unsigned milliseconds) { usleep(milliseconds * 1000); }

size_t randomBelow(uint64_t *state, size_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(*state >> 32) % bound;
}
