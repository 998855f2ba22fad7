/* Models of one block, and callers who wait for them on threads of their own. */
#ifndef HARNESS_MODELS_H
#define HARNESS_MODELS_H

#include "device.h"
#include "threads.h"

#define MODEL_SIZE (8 * MiB)
/* Each leaves a few pages for results. */
#define ROOM_FOR_ONE "limit=12MiB"
#define ROOM_FOR_TWO "limit=20MiB"

typedef struct Model {
    const char *name;
    void *weights;
    int byte;
} Model;

/* Its weights are full of the name's first letter. */
Model loadModel(const char *name, aclrtStream stream);
void enter(Model model);
void leave(Model model);
bool isAsleep(Model model);

/* Enters the model, reads all its weights, and leaves. */
void serve(Model model, aclrtStream stream);

/* A place in the queue, which no thread waits for. */
uint64_t queueFor(Model model);
bool isInside(uint64_t handle);
void awaitTurn(uint64_t handle);

#endif
