/* Controls of the fake CUDA driver. README.md lists the settings and the rules.
 *
 * No control counts as a driver call or orders any work: finishing a stream through one does not
 * make a race legal. Misusing a control aborts with a message. */
#ifndef FAKE_CUDA_FAKE_CUDA_H
#define FAKE_CUDA_FAKE_CUDA_H

#include "cuda_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FAKE_CUDA_MAX_DEVICES 8

/* What every byte of new memory holds. */
#define FAKE_CUDA_DIRT 0xCD

/* Returns 1. A real driver lacks the symbol, so dlsym tells the two apart. */
int fakeCudaIsFake(void);

/* Changes a setting: fakeCudaSet("capacity", "64MiB") overrides FAKE_CUDA_CAPACITY. */
void fakeCudaSet(const char *name, const char *value);

/* Holds back the work queued on `stream` from now on. Returns the gate that releases it, which
 * stays valid when the stream is destroyed. */
uint64_t fakeCudaHoldStream(CUstream stream);
void fakeCudaReleaseGate(uint64_t gate);

/* Runs the work queued so far on one stream (and what it depends on) or on all, and waits for it.
 * fakeCudaFinishAll also runs the user-object destructors that are due. */
void fakeCudaFinishStream(CUstream stream);
void fakeCudaFinishAll(void);

/* The number of operations on `stream` that have not finished. */
uint64_t fakeCudaPendingWork(CUstream stream);

/* A new green context within the device's primary one, as cuCtxFromGreenCtx gives it. It takes no
 * retain, and ends with the primary context. */
CUcontext fakeCudaCreateGreenContext(CUdevice device);

/* Moves an idle stream into a new context: a green one, or else one as from cuCtxCreate, which
 * refuses the primary context's events. cuStreamGetCtx names it. */
void fakeCudaLeavePrimaryContext(CUstream stream, int isGreen);

/* Reads mapped device memory as it is now, with no check of access rights or order. */
void fakeCudaPeek(void *to, CUdeviceptr from, size_t size);

/* A selector is NULL or "any" for every call, a function's name (with or without "_v2"), or a kind:
 * "device", "context", "stream", "event", "query", "wait", "memory", "pointer", "copy", "launch"
 * or "graph". */
uint64_t fakeCudaCallCount(const char *selector);
void fakeCudaResetCallCounts(void);

/* Makes the `nth` matching call from now (1 is the next) return `code` and do nothing, and with
 * `forGood` every later match too. Several failures can be armed together. The two calls that
 * restore a thread's state, cuCtxPopCurrent and cuThreadExchangeStreamCaptureMode, match only by
 * name, since no caller could undo their failure. */
void fakeCudaFailCall(const char *selector, uint64_t nth, CUresult code, int forGood);

/* Disarms all failures. Returns how many calls were failed since it was last called. */
uint64_t fakeCudaClearFailures(void);

/* Breaks the device's context as a faulting kernel does: queued work and host functions are
 * dropped, and later calls on it return `code`. */
void fakeCudaRaiseStickyError(CUdevice device, CUresult code);

/* With on_violation=report: how many rules were broken, and the name of the last (or ""). */
uint64_t fakeCudaViolationCount(void);
const char *fakeCudaLastViolation(void);

/* Breaks the rule context-stack unless this thread's stack is what it was at the mark. */
uint64_t fakeCudaMarkContextStack(void);
void fakeCudaCheckContextStack(uint64_t mark);

typedef struct FakeCudaLedger {
    uint64_t physicalBytes[FAKE_CUDA_MAX_DEVICES];
    uint64_t hostBytes;       /* pinned allocations and host-located handles */
    uint64_t allocations;     /* cuMemAlloc and cuMemAllocAsync */
    uint64_t hostAllocations; /* pinned and registered */
    uint64_t handles;
    uint64_t mappings;
    uint64_t reservations;
    uint64_t reservedBytes;
    uint64_t events;
    uint64_t streams;
    uint64_t modules;
    uint64_t graphs; /* executable ones too */
    uint64_t userObjects;
    uint64_t pushedContexts;
    uint64_t retains[FAKE_CUDA_MAX_DEVICES];
    uint64_t registeredBytes; /* by cuMemHostRegister */
} FakeCudaLedger;

void fakeCudaGetLedger(FakeCudaLedger *ledger);

/* Prints what is still held to stderr, and returns the number of objects. Retains of primary
 * contexts are listed apart and are not counted. */
uint64_t fakeCudaReportLeaks(void);

typedef struct FakeCudaLaunch {
    unsigned grid[3];
    unsigned block[3];
    void *const *parameters; /* copies made by cuLaunchKernel */
} FakeCudaLaunch;

/* Stands in for a whole launch of a kernel, on a driver thread. It may block. */
typedef void (*FakeCudaKernel)(const FakeCudaLaunch *launch);

void fakeCudaRegisterKernel(const char *name, FakeCudaKernel kernel, const size_t *parameterSizes,
                            size_t parameterCount);

/* A stand-in's access to device or pinned memory, checked for rights and races. After a failure
 * the context is broken and the stand-in should return. */
CUresult fakeCudaKernelRead(void *to, CUdeviceptr from, size_t size);
CUresult fakeCudaKernelWrite(CUdeviceptr to, const void *from, size_t size);

/* A volatile load of a flag that is meant to change under the kernel, so it is no race. It sleeps
 * briefly first, so that a spinning kernel spares the CPU. */
CUresult fakeCudaKernelPoll(uint32_t *value, CUdeviceptr flag);

#ifdef __cplusplus
}
#endif

#endif
