/* Other processes on the same device. CUDA does not survive a fork, so they start before the test's
 * first call that needs a device. */
#ifndef HARNESS_PARTNER_H
#define HARNESS_PARTNER_H

#include <sys/types.h>

#include "test.h"

/* The other end of a line between two processes. */
typedef struct Partner {
    pid_t pid;
    int line;
} Partner;

/* Gives the test and its partners one fake card. Unless `settings` is NULL, they also form a group. */
void shareCard(const char *settings);

Partner startPartner(void (*body)(Partner test));

void tell(Partner partner, const void *bytes, size_t size);
void hear(Partner partner, void *bytes, size_t size);

/* Returns once both have got here. */
void meet(Partner partner);

/* Fails unless the partner ends well. */
void awaitPartner(Partner partner);

/* Sends SIGKILL or SIGSTOP, and returns once that has taken effect. */
void haltPartner(Partner partner, int signalNumber);

#endif
