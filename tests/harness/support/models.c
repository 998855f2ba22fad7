#include "models.h"

Model loadModel(const char *name, aclrtStream stream) {
    OK(aclallocEnterModel(name, ACLALLOC_MODEL_LOADING, ACLALLOC_NO_TIMEOUT));
    Model model = {name, allocateFilled(MODEL_SIZE, name[0], stream), name[0]};
    leave(model);
    return model;
}

void enter(Model model) { OK(aclallocEnterModel(model.name, ACLALLOC_MODEL_ACTIVE, ACLALLOC_NO_TIMEOUT)); }

void leave(Model model) { OK(aclallocLeaveModel(model.name)); }

bool isAsleep(Model model) {
    bool answer;
    OK(aclallocIsModelAsleep(model.name, &answer));
    return answer;
}

void serve(Model model, aclrtStream stream) {
    enter(model);
    CHECK_BYTES(model.weights, MODEL_SIZE, model.byte, stream);
    leave(model);
}

uint64_t queueFor(Model model) {
    uint64_t handle;
    OK(aclallocRequestModel(&handle, model.name, ACLALLOC_MODEL_ASYNCHRONOUS, ACLALLOC_NO_TIMEOUT));
    return handle;
}

bool isInside(uint64_t handle) {
    bool answer;
    OK(aclallocAwaitModel(handle, 0, &answer));
    return answer;
}

void awaitTurn(uint64_t handle) {
    for (bool answer = false; !answer;) OK(aclallocAwaitModel(handle, 1000, &answer));
}
