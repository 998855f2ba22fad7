/* What aclalloc adds to CANN's interface: the built-in allocators and their controls. */

#ifndef ACLALLOC_ACLALLOC_H
#define ACLALLOC_ACLALLOC_H

/* Generated from src/ffi/. To refresh: ACLALLOC_UPDATE_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "acl/acl_base.h"
#include "acl/acl_rt_allocator.h"

/**
 * Nothing is logged.
 */
#define ACLALLOC_LOG_OFF 0

/**
 * Failed calls. This is the default level.
 */
#define ACLALLOC_LOG_ERROR 1

/**
 * Problems that no call failed for.
 */
#define ACLALLOC_LOG_WARN 2

/**
 * The choice of back end, and changes to descriptors and registrations.
 */
#define ACLALLOC_LOG_INFO 3

/**
 * Detail for finding faults.
 */
#define ACLALLOC_LOG_DEBUG 4

/**
 * Everything.
 */
#define ACLALLOC_LOG_TRACE 5

/**
 * For entering a model: what is allocated is charged to it, and never sleeps. Only graphs' memory does.
 */
#define ACLALLOC_MODEL_ACTIVE 0

/**
 * For entering a model: what is allocated is the model itself, and sleeps when memory is short.
 */
#define ACLALLOC_MODEL_LOADING 1

/**
 * For `aclallocRequestModel`, beside one of those: the thread goes on with other work while the caller waits.
 */
#define ACLALLOC_MODEL_ASYNCHRONOUS 2

/**
 * Likewise: another thread may go on with the caller's work, as with a generator.
 */
#define ACLALLOC_MODEL_MAY_CHANGE_THREADS 4

/**
 * A timeout that never ends.
 */
#define ACLALLOC_NO_TIMEOUT -1

/**
 * The device number of host memory that the CPU touches directly.
 */
#define ACLALLOC_DEVICE_CPU -1

/**
 * PyTorch, for the functions that take a `runtime`.
 */
#define ACLALLOC_RUNTIME_TORCH 1

/**
 * CuPy, likewise.
 */
#define ACLALLOC_RUNTIME_CUPY 2

/**
 * For `aclallocAddRuntimeStream`: the stream lives until it is given to `aclallocEndStream`.
 */
#define ACLALLOC_STREAM_OWNED 1

/**
 * For `aclallocAddRuntimeStream`: the runtime may queue work on the stream from now on, also if it never
 * allocates there.
 */
#define ACLALLOC_STREAM_IN_USE 2

/**
 * For `aclallocSleep`: the blocks' bytes wait in the host's memory.
 */
#define ACLALLOC_SLEEP_KEEP 0

/**
 * For `aclallocSleep`: the blocks' bytes are undefined after waking.
 */
#define ACLALLOC_SLEEP_DISCARD 1

/**
 * For `aclallocSleep`, beside one of those: the program promises that only the streams that the blocks
 * were allocated or recorded on still use them, so that no other is waited for.
 */
#define ACLALLOC_SLEEP_OWN_STREAMS 16

/**
 * Never defined: a handle is not an address.
 */
typedef struct aclallocAllocatorObject aclallocAllocatorObject;

/**
 * Never defined: a handle is not an address.
 */
typedef struct aclallocBufferObject aclallocBufferObject;

/**
 * Never defined: a handle is not an address.
 */
typedef struct aclallocEventObject aclallocEventObject;

/**
 * Never defined: a handle is not an address.
 */
typedef struct aclallocStreamObject aclallocStreamObject;

/**
 * Receives a log message: one line of UTF-8 with no line end, valid until the function returns.
 * `level` is one of the `ACLALLOC_LOG_` values.
 */
typedef void (*aclallocLogCallback)(int32_t level, const char *message, void *userData);

/**
 * A source of buffers: whatever is registered on one stream, or else the pool of its device.
 *
 * Like buffers, events and streams, it is counted: each call that stores a handle adds a reference,
 * which the matching Release function drops. A failed call stores NULL. A released or made-up
 * handle is error 107017.
 */
typedef struct aclallocAllocatorObject *aclallocAllocator;

/**
 * A range of one device's memory. Work on overlapping bytes runs in the order in which it was
 * queued, on whatever streams, unless all of it only reads.
 */
typedef struct aclallocBufferObject *aclallocBuffer;

/**
 * Frees wrapped memory. It runs once, on any thread, when the work on that memory has ended. It
 * does not run for memory that a reset of the CUDA device has destroyed.
 */
typedef void (*aclallocDeleter)(void *addr, void *userData);

/**
 * An ordered queue of work, which owns or wraps an `aclrtStream`. It needs no `aclInit` or context.
 */
typedef struct aclallocStreamObject *aclallocStream;

/**
 * A point in a stream, which owns or wraps an `aclrtEvent`. One that was never recorded is done.
 */
typedef struct aclallocEventObject *aclallocEvent;

/**
 * Queues work on a native stream. Returns 0, or an error number for `aclallocStreamSubmit` to return.
 */
typedef aclError (*aclallocTask)(aclrtStream native, void *userData);

/**
 * Host code that a stream runs in its turn.
 */
typedef void (*aclallocHostFunc)(void *userData);

/**
 * Asked to free something, because a request for `size` bytes is about to fail. `tag` is the tag
 * whose budget is in the way, or NULL if any block of the device helps. It returns 0 when it has
 * nothing more to free.
 */
typedef int32_t (*aclallocPressureCallback)(int32_t device, const char *tag, size_t size, void *userData);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The version of the library that is loaded, such as `"0.1.0"`. The string lives as long as the process.
 */
const char *aclallocGetVersion(void);

/**
 * The value of the setting `backend`: `"auto"`, `"cuda"` or `"host"`. Asking starts no driver, and leaves the
 * setting open to change. The string lives as long as the process.
 */
const char *aclallocGetBackendSetting(void);

/**
 * Changes process-wide settings, given as `"key=value,key=value"`: `backend=auto|cuda|host`,
 * `limit=SIZE` and the others of the manual's page on settings.
 *
 * Only the keys named change, and they override `ACLALLOC_CONFIG`. A new limit applies at once;
 * the back end is fixed at first use. A bad string is error 100000 and changes nothing.
 *
 * # Safety
 * `config` must be a string.
 */
aclError aclallocConfigure(const char *config);

/**
 * Registers a built-in allocator on a stream, in place of any other.
 *
 * `config` is NULL for the pool, or settings such as `"allocator=direct,quiet=on"`.
 * `aclrtAllocatorGetByStream` then returns the allocator's callbacks. Any CUDA stream will do,
 * with or without `aclInit`.
 *
 * # Safety
 * `config` must be NULL or a string. A stream that `aclrtCreateStream` did not make must be alive,
 * and be detached before it is destroyed.
 */
aclError aclallocAttach(aclrtStream stream, const char *config);

/**
 * Unregisters the stream's built-in allocator, and succeeds if it has none.
 *
 * Live blocks stay valid, and their frees stay ordered. The free callback can no longer touch a stream
 * that this library did not make, so such a block waits for all of the device's work.
 */
aclError aclallocDetach(aclrtStream stream);

/**
 * Waits for earlier frees on a device, then gives idle memory back to the driver until at most
 * `keepBytes` of it are left. `releasedBytes` may be NULL.
 *
 * # Safety
 * `releasedBytes` must be NULL or valid for writing.
 */
aclError aclallocTrim(int32_t device, size_t keepBytes, size_t *releasedBytes);

/**
 * Like `cuMemGetInfo`, for a program that sizes itself to fit. `totalBytes` is the lower of the device's
 * memory and `limit`. `freeBytes` is what the pool could still add, so the program can also have the pool's
 * idle memory. In a group the total is at most `group_limit`, and the other members' idle memory counts as
 * free. Either may be NULL.
 *
 * # Safety
 * Each pointer must be NULL or valid for writing.
 */
aclError aclallocGetMemoryInfo(int32_t device, size_t *freeBytes, size_t *totalBytes);

/**
 * Reads one statistic of the built-in allocators on a device, with no driver call.
 *
 * The main names are `live_bytes`, `reserved_bytes`, `peak_live_bytes`, `peak_reserved_bytes`,
 * `alloc_count`, `free_count` and `failed_count`; the error for an unknown one lists them all.
 * Those that start with `descriptor_` need no device. `tag` is NULL for all blocks.
 *
 * # Safety
 * `tag` and `name` must be NULL or strings, and `value` NULL or valid for writing.
 */
aclError aclallocGetStat(int32_t device, const char *tag, const char *name, uint64_t *value);

/**
 * The name of a device's statistic number `index`, counted from 0, or NULL after the last. The
 * string lives as long as the process.
 */
const char *aclallocGetStatName(size_t index);

/**
 * Like `aclallocGetStatName`, for the statistics of a tag.
 */
const char *aclallocGetTagStatName(size_t index);

/**
 * Lowers `peak_live_bytes` and `peak_reserved_bytes` of a device to the present values.
 */
aclError aclallocResetPeaks(int32_t device);

/**
 * Announces that this thread is about to capture a graph on a device.
 *
 * Captures are detected without this. Until `aclallocEndCapture`, this thread's capture takes its blocks
 * from the graph pool with this number, blocks that are freed or recorded in it stay with that pool, and
 * nothing that the library does spoils it. Graphs that share a pool share its free memory, so they
 * must not run at the same time. Each call needs one `aclallocReleaseGraphPool`.
 */
aclError aclallocBeginCapture(int32_t device, uint64_t graphPool);

/**
 * Announces that the capture has ended. Call it before the graph is destroyed.
 */
aclError aclallocEndCapture(int32_t device, uint64_t graphPool);

/**
 * Takes back one `aclallocBeginCapture`.
 *
 * The pool's memory is free again when all were taken back, its graphs and their executable copies
 * are destroyed, and their launches have ended. Live blocks stay valid.
 */
aclError aclallocReleaseGraphPool(int32_t device, uint64_t graphPool);

/**
 * Waits for all work on a device, whichever runtime has queued it. While a capture that the
 * library knows of is open there, it fails with 207000 instead of spoiling the capture, and logs nothing.
 */
aclError aclallocWaitForDevice(int32_t device);

/**
 * Gives the statistics of every device in use and of its tags in Prometheus's text format, with no
 * driver call. The text is valid until this thread calls again, or ends.
 *
 * # Safety
 * `text` must be NULL or valid for writing.
 */
aclError aclallocGetMetrics(const char **text);

/**
 * Gives the live blocks of every device in use, and the events that the `history` setting has kept,
 * as JSON with a format version. The text is valid until this thread calls again, or ends.
 *
 * # Safety
 * `text` must be NULL or valid for writing.
 */
aclError aclallocGetSnapshot(const char **text);

/**
 * Writes what `aclallocGetSnapshot` gives to a file. If that fails, the result is 100003 and a file
 * that was there stays as it was.
 *
 * # Safety
 * `path` must be NULL or a string.
 */
aclError aclallocWriteSnapshot(const char *path);

/**
 * Looks for overruns and writes after free now, under `debug=on`, and logs each that it finds. It
 * waits for no stream, so synchronise first.
 *
 * `faultCount` gets how many there have been in this process, and may be NULL.
 *
 * # Safety
 * `faultCount` must be NULL or valid for writing.
 */
aclError aclallocCheckBlocks(uint64_t *faultCount);

/**
 * Sends log messages to `callback` instead of standard error. NULL restores standard error.
 *
 * The callback runs with no lock held, and may call this library: what those calls log goes to
 * standard error. So does a message for which the callback throws a C++ exception.
 * Returns 207000 in a Rust program that has installed a logger of its own.
 *
 * # Safety
 * The callback may run on several threads at once. A call that another thread has begun may
 * still use the previous callback and its `userData` after this function returns.
 */
aclError aclallocSetLogCallback(aclallocLogCallback callback, void *userData);

/**
 * Logs messages up to `level`, one of the `ACLALLOC_LOG_` values, whatever the environment says.
 *
 * Returns 207000 in a Rust program that has installed a logger of its own.
 */
aclError aclallocSetLogLevel(int32_t level);

/**
 * Returns the sentence about this thread's latest failure, or NULL if none is unread, and clears
 * the text of `aclGetRecentErrMsg`. Unless `function` is NULL, it receives the failed function's
 * name, or NULL. Both strings are valid until the thread's next call of either function.
 *
 * # Safety
 * `function` must be NULL or valid for writing.
 */
const char *aclallocTakeLastError(const char **function);

/**
 * Allocates device memory that work queued on `stream` from now on may use.
 *
 * It comes from the allocator that is registered on the stream, and otherwise from the pool of the
 * stream's device. A NULL stream is the default stream of the thread's ACL context or, without
 * one, CUDA's legacy stream. A built-in allocator's addresses are multiples of 512. Size 0 gives
 * NULL and success; out of memory gives NULL and 207001.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing. On CUDA, a stream that this library did not make is
 * trusted to be alive.
 */
aclError aclallocMalloc(void **ptr, size_t size, aclrtStream stream);

/**
 * Frees what `aclallocMalloc` returned, after the work now queued on `stream`. It does not wait.
 *
 * The block goes back to the allocator that made it. Freeing NULL succeeds. A pointer that is
 * freed already, foreign or inside a block is error 100000, and changes nothing.
 *
 * # Safety
 * On CUDA, a stream that this library did not make is trusted to be alive.
 */
aclError aclallocFree(void *ptr, aclrtStream stream);

/**
 * Frees what `aclallocMalloc` returned with the safety of `cudaFree`, but without its wait: the bytes are
 * not used again until all work now queued on the block's device has ended. Only a bad pointer makes it
 * fail. Like `cudaFree`, it spoils a capture that the library cannot know of.
 *
 * # Safety
 * The block must be the caller's to free, and not a buffer's.
 */
aclError aclallocFreeAfterDevice(void *ptr);

/**
 * Declares that `stream` uses a block too, so that the block is not used again until the work
 * queued there by the time of its free has ended.
 *
 * `ptr` came from `aclallocMalloc` or, at the cost of a search, from a built-in allocator's
 * callbacks. NULL is ignored.
 *
 * # Safety
 * A stream that this library did not make must live until the block is freed.
 */
aclError aclallocRecordStream(void *ptr, aclrtStream stream);

/**
 * Describes a live block of a built-in allocator's callbacks: the allocator's name as in the
 * `allocator` setting, the device, the address and the requested size. Each output may be NULL.
 *
 * # Safety
 * Each output must be NULL or valid for writing.
 */
aclError aclallocGetBlockInfo(aclrtAllocatorBlock block,
                              const char **allocatorName,
                              int32_t *device,
                              aclrtAllocatorAddr *addr,
                              size_t *size);

/**
 * Wakes a model if need be, keeps it awake and charges this thread's allocations to it, until
 * `aclallocLeaveModel`. A model is a tag, and `aclallocConfigureTag` has its settings.
 *
 * If active models leave no room it waits for its turn, and fails with 107019 after `timeoutMs`. If no waiting
 * could help, it fails with 207001. A NULL `model` opens a scope that is outside all models, for memory that
 * they share.
 *
 * # Safety
 * `model` must be NULL or a string. Blocks from `ACLALLOC_MODEL_LOADING` may be touched, and the model's graphs
 * launched, only while some thread is inside it.
 */
aclError aclallocEnterModel(const char *model,
                            uint32_t flags,
                            int64_t timeoutMs);

/**
 * Like `aclallocEnterModel`, if that takes no waiting at all. Otherwise it gives false, and reports nothing.
 *
 * # Safety
 * As there.
 */
bool aclallocTryEnterModel(const char *model, uint32_t flags);

/**
 * Ends this thread's innermost scope, which must be that model's. When the model next sleeps, that is after the
 * work that the known streams have by now.
 *
 * # Safety
 * `model` must be NULL or a string.
 */
aclError aclallocLeaveModel(const char *model);

/**
 * Wakes a model in the background, as soon as there is room and nobody is waiting. It returns at once.
 *
 * # Safety
 * `model` must be a string.
 */
aclError aclallocPrefetchModel(const char *model);

/**
 * Stores whether some of a model's memory, or a tag's, is asleep on any device.
 *
 * # Safety
 * `model` must be a string, and `isAsleep` valid for writing.
 */
aclError aclallocIsModelAsleep(const char *model, bool *isAsleep);

/**
 * The first half of `aclallocEnterModel`, for a caller who must not block: it takes a place in the queue, and
 * stores a handle. Once `aclallocAwaitModel` says so, the model is active until the handle is released, and
 * `aclallocPushScope` charges a thread's allocations to it. Releasing the handle earlier gives up the place.
 *
 * # Safety
 * As for `aclallocEnterModel`, and `handle` must be valid for writing.
 */
aclError aclallocRequestModel(uint64_t *handle, const char *model, uint32_t flags, int64_t timeoutMs);

/**
 * Waits for up to `waitMs` for a request's turn, and stores whether it has come. It fails as
 * `aclallocEnterModel` does, and the handle must then be released too.
 *
 * # Safety
 * `isActive` must be valid for writing.
 */
aclError aclallocAwaitModel(uint64_t handle, uint32_t waitMs, bool *isActive);

/**
 * Stores the allocator of the device's default stream, which is made on first use.
 */
aclError aclallocAllocatorGetDefault(aclallocAllocator *allocator, int32_t device);

/**
 * Makes a built-in allocator on a stream of its own. `config` is as for `aclallocAttach`.
 */
aclError aclallocAllocatorCreate(aclallocAllocator *allocator, int32_t device, const char *config);

/**
 * Makes an allocator from a copy of a descriptor, on a stream of its own. A buffer's block goes to
 * the free callback only when all the work on it has ended.
 *
 * # Safety
 * The callbacks must work with the object, on any thread, until the last block is freed.
 */
aclError aclallocAllocatorCreateFromDesc(aclallocAllocator *allocator,
                                         int32_t device,
                                         aclrtAllocatorDesc allocatorDesc);

/**
 * Stores the device whose memory the allocator hands out.
 */
aclError aclallocAllocatorGetDevice(aclallocAllocator allocator, int32_t *device);

/**
 * Drops a reference. The allocator's buffers keep it alive. Releasing NULL succeeds.
 */
aclError aclallocAllocatorRelease(aclallocAllocator allocator);

/**
 * Allocates `size` bytes at a multiple of `alignment`, which is a power of two; 1 asks for none.
 * A built-in allocator gives at least 512. Size 0 makes an empty buffer, whose address is NULL.
 */
aclError aclallocBufferCreate(aclallocBuffer *buffer,
                              size_t size,
                              aclallocAllocator allocator,
                              size_t alignment);

/**
 * Wraps memory that `device` can use. `deleter` may be NULL, and is not called if this fails.
 *
 * # Safety
 * The memory must stay valid until the buffer is released and the work on it has ended.
 */
aclError aclallocBufferWrap(aclallocBuffer *buffer,
                            int32_t device,
                            void *addr,
                            size_t size,
                            aclallocDeleter deleter,
                            void *userData);

/**
 * Makes a sub-buffer, of `size` bytes from `offset` on, which keeps the parent's memory alive.
 */
aclError aclallocBufferSlice(aclallocBuffer *buffer, aclallocBuffer parent, size_t offset, size_t size);

/**
 * Stores the buffer's address, size and device. Each output may be NULL.
 */
aclError aclallocBufferGetInfo(aclallocBuffer buffer, void **addr, size_t *size, int32_t *device);

/**
 * Stores a new reference to the allocator that made the buffer, or NULL if its memory is wrapped.
 */
aclError aclallocBufferGetAllocator(aclallocBuffer buffer, aclallocAllocator *allocator);

/**
 * Waits for the work on the buffer's bytes, after which the CPU may touch them if it can reach them.
 */
aclError aclallocBufferSynchronize(aclallocBuffer buffer);

/**
 * Drops a reference, without waiting. The memory goes back when no buffer shares it any more and
 * the work on it has ended. Releasing NULL succeeds.
 */
aclError aclallocBufferRelease(aclallocBuffer buffer);

/**
 * Copies `size` bytes of host memory into a buffer at `offset`, in the stream's turn. With pinned
 * memory the call only queues the copy; with any other it waits for it.
 *
 * In every copy, a range past a buffer's end, or a buffer that is not on the stream's device, is
 * error 100000, and no byte is written.
 *
 * # Safety
 * Pinned memory must stay as it is until the copy has ended; `aclrtFreeHost` sees to that itself.
 */
aclError aclallocCopyFromHost(aclallocBuffer to,
                              size_t offset,
                              const void *from,
                              size_t size,
                              aclallocStream stream);

/**
 * As `aclallocCopyFromHost`, from a buffer at `offset` to host memory.
 */
aclError aclallocCopyToHost(void *to, aclallocBuffer from, size_t offset, size_t size, aclallocStream stream);

/**
 * Queues a copy between two buffers, or between two ranges of one that do not overlap.
 */
aclError aclallocCopy(aclallocBuffer to,
                      size_t toOffset,
                      aclallocBuffer from,
                      size_t fromOffset,
                      size_t size,
                      aclallocStream stream);

/**
 * Queues setting every byte of a buffer to `value`.
 */
aclError aclallocFill(aclallocBuffer buffer, uint8_t value, aclallocStream stream);

/**
 * Makes an event that streams of `device` can record.
 */
aclError aclallocEventCreate(aclallocEvent *event, int32_t device);

/**
 * Wraps an event of `device`, and never destroys it.
 *
 * # Safety
 * A CUDA event that this library did not make is trusted, and must outlive the wrapper.
 */
aclError aclallocEventWrap(aclallocEvent *event, int32_t device, aclrtEvent native);

/**
 * Stores the native event, which on CUDA is the `CUevent`, and its device. Each output may be NULL.
 */
aclError aclallocEventGetInfo(aclallocEvent event, aclrtEvent *native, int32_t *device);

/**
 * Makes the event stand for the work queued on the stream so far, in place of an earlier record.
 */
aclError aclallocEventRecord(aclallocEvent event, aclallocStream stream);

/**
 * Stores whether the work before the latest record has ended.
 */
aclError aclallocEventQuery(aclallocEvent event, bool *isDone);

/**
 * Waits for the work before the latest record.
 */
aclError aclallocEventSynchronize(aclallocEvent event);

/**
 * Drops a reference. Streams that wait for the event's record go on waiting. Releasing NULL succeeds.
 */
aclError aclallocEventRelease(aclallocEvent event);

/**
 * Stores the stream that the whole process shares on a device, which is made on first use.
 */
aclError aclallocStreamGetDefault(aclallocStream *stream, int32_t device);

/**
 * Makes a stream that is ordered with no other. On any back end, device -1 is the host.
 */
aclError aclallocStreamCreate(aclallocStream *stream, int32_t device);

/**
 * Wraps a stream of `device`, and never destroys it. NULL is CUDA's legacy stream. While the
 * wrapper lives, the `aclrt` functions accept the native stream.
 *
 * # Safety
 * A CUDA stream that this library did not make is trusted. It must live until the wrapper, its
 * allocator and that allocator's buffers have been released.
 */
aclError aclallocStreamWrap(aclallocStream *stream, int32_t device, aclrtStream native);

/**
 * Stores the native stream, which on CUDA is the `CUstream`, and its device. Each output may be NULL.
 */
aclError aclallocStreamGetInfo(aclallocStream stream, aclrtStream *native, int32_t *device);

/**
 * Stores the stream's allocator, which allocates and frees in the stream's order. It uses whatever
 * is attached or registered on the native stream at the time, and otherwise the device's pool.
 */
aclError aclallocStreamGetAllocator(aclallocStream stream, aclallocAllocator *allocator);

/**
 * Makes later work on the stream wait for the event's latest record, which may be of another GPU.
 */
aclError aclallocStreamWaitEvent(aclallocStream stream, aclallocEvent event);

/**
 * Stores whether all the queued work has ended.
 */
aclError aclallocStreamQuery(aclallocStream stream, bool *isDone);

/**
 * Waits for the queued work, and returns the error of a host function that threw.
 */
aclError aclallocStreamSynchronize(aclallocStream stream);

/**
 * Calls `task` now, with the native stream and the device current, so that it can queue kernels
 * or other work.
 *
 * That work counts as writing all of the `bufferCount` buffers: it runs behind earlier work on
 * them, ahead of later work, and keeps their memory alive. `buffers` may be NULL if there are none.
 */
aclError aclallocStreamSubmit(aclallocStream stream,
                              aclallocTask task,
                              void *userData,
                              const aclallocBuffer *buffers,
                              size_t bufferCount);

/**
 * Queues `func(userData)`, which runs on another thread in the stream's turn and holds up later
 * work until it returns. `buffers` are treated as by `aclallocStreamSubmit`.
 *
 * It may release objects and ask for their info. It must make no other call of this library or CUDA.
 */
aclError aclallocStreamLaunchHostFunc(aclallocStream stream,
                                      aclallocHostFunc func,
                                      void *userData,
                                      const aclallocBuffer *buffers,
                                      size_t bufferCount);

/**
 * Drops a reference, without waiting: the queued work still runs. Releasing NULL succeeds.
 */
aclError aclallocStreamRelease(aclallocStream stream);

/**
 * Like `aclallocMalloc`, for a runtime that names the device itself.
 *
 * A `device` from 0 up is a GPU by CUDA's number, and never gives host memory: without the CUDA
 * back end the call fails with 207004. A NULL stream is then that device's legacy stream (handle
 * 1), and any other must belong to the device.
 *
 * `ACLALLOC_DEVICE_CPU` gives host memory that the caller may touch at once, whatever the back
 * end. The stream is then NULL or `aclallocGetCpuStream()`.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing. A stream that this library did not make is trusted to
 * be alive.
 */
aclError aclallocMallocOnDevice(void **ptr, size_t size, int32_t device, aclrtStream stream);

/**
 * Like `aclallocMallocOnDevice`, but returns the pointer, which is NULL only for size 0. Any
 * failure throws a `std::bad_alloc` whose `what()` names the cause.
 *
 * # Safety
 * The caller must be able to take a C++ exception. A stream that this library did not make is
 * trusted to be alive.
 */
void *aclallocMallocOrThrow(size_t size, int32_t device, aclrtStream stream);

/**
 * Like `aclallocMallocOnDevice`, for a caller that does not know which stream will use the block
 * first: it also waits for the work queued on `stream`, unless that stream is being captured.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing. A stream that this library did not make is trusted to
 * be alive.
 */
aclError aclallocMallocForAnyStream(void **ptr, size_t size, int32_t device, aclrtStream stream);

/**
 * Whether `ptr` is a live result of `aclallocMalloc` or a function like it, in this process or in
 * its parent at a fork. It serves a runtime that may also free what it allocated before.
 */
bool aclallocOwnsPointer(const void *ptr);

/**
 * Like `aclallocFree`, with the device and the stream read as by `aclallocMallocOnDevice`.
 *
 * # Safety
 * A stream that this library did not make is trusted to be alive.
 */
aclError aclallocFreeOnDevice(void *ptr, int32_t device, aclrtStream stream);

/**
 * Like `aclallocFree` on the stream that allocated the block, for a runtime that passes none.
 *
 * The stream may be gone by now. If the library does not know that it lives, the block waits for all of
 * the device's work instead. Only a bad pointer makes the call fail.
 *
 * # Safety
 * The block must be the caller's to free, and not a buffer's.
 */
aclError aclallocFreeOnOwnStream(void *ptr);

/**
 * The GPU whose CUDA context is current on this thread, or 0 if none is. Without the CUDA back end
 * the call fails with 207004.
 *
 * # Safety
 * `device` must be NULL or valid for writing.
 */
aclError aclallocGetCurrentGpu(int32_t *device);

/**
 * The handle that stands for the CPU. An allocator that is registered or attached on it serves
 * `ACLALLOC_DEVICE_CPU`, and must give host memory. No work may be queued on it.
 */
aclrtStream aclallocGetCpuStream(void);

/**
 * Has `callback` called before a request to a built-in allocator fails for lack of memory.
 *
 * It runs on the requesting thread, with no lock held, and may call the library. The request is then
 * tried again, and for as long as the callback frees blocks and does not return 0. Callbacks take
 * turns in the order in which they were added.
 *
 * # Safety
 * `callback` must be safe to call with `userData` from any thread, until it has been removed and the
 * requests that were under way have returned.
 */
aclError aclallocAddPressureCallback(aclallocPressureCallback callback, void *userData);

/**
 * Undoes one `aclallocAddPressureCallback` with the same arguments.
 */
aclError aclallocRemovePressureCallback(aclallocPressureCallback callback, void *userData);

/**
 * Like `aclallocMallocOnDevice`, for a block that `aclallocFreeOnOwnStream` will free. The runtime can then
 * have it again on that stream at once. Anybody else gets it, and it is unmapped, only after the work
 * that was queued on all the streams that the runtime uses on the device.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing. A stream that this library did not make is trusted to
 * be alive during the call.
 */
aclError aclallocMallocForRuntime(void **ptr,
                                  size_t size,
                                  uint32_t runtime,
                                  int32_t device,
                                  aclrtStream stream);

/**
 * Says that a runtime owns a stream, uses it, or both. A stream that it allocates on is in use anyway.
 * `device` matters only for a default stream. If a stream in use is capturing, the library learns of that
 * graph as it would from an allocation.
 *
 * While it uses one that nobody owns or has attached, only the whole device can show that the work on its
 * freed blocks has ended. They then stay with their streams until a trim or a shortage.
 *
 * # Safety
 * The stream must be alive, and with `ACLALLOC_STREAM_OWNED` stay so until `aclallocEndStream`.
 */
aclError aclallocAddRuntimeStream(uint32_t runtime, int32_t device, aclrtStream stream, uint32_t flags);

/**
 * Lets go of a stream that is about to be destroyed and gets no more work, and detaches it. Blocks that were
 * allocated or recorded on it stay valid, and wait only for the work queued so far.
 *
 * # Safety
 * A stream that this library did not make is trusted to be alive.
 */
aclError aclallocEndStream(aclrtStream stream);

/**
 * Gives this thread's allocations from the built-in allocators a tag, in place of their stream's,
 * until `aclallocPopTag`. Scopes nest. A tag is made when it is first named.
 *
 * # Safety
 * `tag` must be a string.
 */
aclError aclallocPushTag(const char *tag);

/**
 * Ends this thread's innermost tag scope.
 */
aclError aclallocPopTag(void);

/**
 * Stores a handle that stands for all the scopes around the calling code, or 0 if there are none. With it
 * another thread goes on under the same tag. The models stay active until it is released and closed.
 *
 * # Safety
 * `handle` must be NULL or valid for writing.
 */
aclError aclallocCarryScopes(uint64_t *handle);

/**
 * Ends a handle, on any thread. The scopes that were opened from it stay until they are closed.
 */
aclError aclallocReleaseScope(uint64_t handle);

/**
 * Opens a handle's scope on this thread, until `aclallocPopScope`.
 */
aclError aclallocPushScope(uint64_t handle);

/**
 * Ends this thread's innermost scope, of whichever kind.
 */
aclError aclallocPopScope(void);

/**
 * For the binding of a language with coroutines: says how to find a thread's frames, for
 * `aclallocOpenFrameScope`. The first description holds for the whole process.
 *
 * `getThread` gives the interpreter's state of the calling thread, or NULL. The pointers at the
 * `pathLength` offsets of `path` lead from there to the innermost frame, and the one at `callerOffset`
 * from each frame to the next, or to NULL. The thread's state counts as its outermost frame.
 *
 * # Safety
 * The description must be true. Any thread may call `getThread` at any time, and it must take no lock.
 */
aclError aclallocFollowFrames(void *(*getThread)(void),
                              const size_t *path,
                              size_t pathLength,
                              size_t callerOffset);

/**
 * From now on only the calling thread's frames are read. Call it before the interpreter ends and
 * frees those of the other threads.
 */
aclError aclallocFollowOnlyOwnFrames(void);

/**
 * Opens a scope that counts whenever the frame at `*frame` is on the allocating thread's stack, and
 * stores its number in `scope`. Among these scopes and those of `aclallocPushTag`, the innermost wins.
 *
 * # Safety
 * `frame` must be readable until the scope is closed, and `*frame` must change before another frame
 * gets that address. `tag` must be a string, and `scope` valid for writing.
 */
aclError aclallocOpenFrameScope(size_t *scope, void *const *frame, const char *tag);

/**
 * Like `aclallocOpenFrameScope`, for a handle's scope.
 *
 * # Safety
 * As there.
 */
aclError aclallocOpenScopeInFrame(size_t *scope, void *const *frame, uint64_t handle);

/**
 * For a runtime whose own threads work on numbered tasks, as in PyTorch's backward pass: opens a handle's
 * scope on each thread for as long as it works on the calling thread's present task. `getTask` gives that
 * task's number, or a negative one. The first function holds for the whole process.
 *
 * # Safety
 * Any thread may call `getTask` at any time. `scope` must be NULL or valid for writing.
 */
aclError aclallocOpenScopeInTask(size_t *scope, int32_t (*getTask)(void), uint64_t handle);

/**
 * Ends a scope of a frame or a task, on any thread and in any order.
 */
aclError aclallocCloseFrameScope(size_t scope);

/**
 * Stores the address of the group's copy of `key` on a device. It needs the setting `group`.
 *
 * If no process has the key, `*isFirst` is 1 and the `size` bytes are zeros: fill them, and publish them.
 * Otherwise it is 0, and they are the same memory as the first's, read-only. The call waits for as long as the
 * first is filling them. If that dies, closes the key or does not answer within `group_timeout`, the next becomes
 * the first. The copy counts once against the group, and lives until its last holder has closed it or died.
 *
 * # Safety
 * `ptr` and `isFirst` must be NULL or valid for writing, and `key` NULL or a string.
 */
aclError aclallocOpenShared(void **ptr,
                            const char *key,
                            size_t size,
                            int32_t device,
                            int32_t *isFirst);

/**
 * Like `aclallocOpenShared`, for a caller that does not know the size. Where this process would be the first, it
 * stores NULL and 0, and opens nothing.
 *
 * # Safety
 * `ptr` and `size` must be NULL or valid for writing, and `key` NULL or a string.
 */
aclError aclallocFindShared(void **ptr,
                            size_t *size,
                            const char *key,
                            int32_t device);

/**
 * For the first of a key: waits for the device's work, makes the bytes read-only, and lets the others have them.
 * It is refused while a graph is being captured.
 */
aclError aclallocPublishShared(void *ptr);

/**
 * Undoes one opening. The last in a process waits for the device's work, and unmaps the bytes.
 *
 * # Safety
 * The opening must be the caller's to close, and not that of Rust's `Shared`.
 */
aclError aclallocCloseShared(void *ptr);

/**
 * For the Python package, after `aclallocFollowFrames`: says how to read what CPython's frames are running, under
 * `stacks=on`. The first description holds for the whole process. Frames of files in the folder `package` are
 * left out.
 *
 * `getThread` is `PyGILState_GetThisThreadState`. `layout` has `count` numbers, which are the address of the
 * type of code objects and then the offsets that the package's `_interpreter.py` lists.
 *
 * # Safety
 * The description must be true, and `package` a string.
 */
aclError aclallocFollowPython(void *(*getThread)(void),
                              const size_t *layout,
                              size_t count,
                              const char *package);

/**
 * For the Python package: says that the interpreter is about to end on this thread. Later events count as
 * teardown. It includes `aclallocFollowOnlyOwnFrames`.
 */
aclError aclallocNotePythonExit(void);

/**
 * Changes the settings of a tag that `config` names: `budget=SIZE`, `reserve=SIZE` and `vmm=on|off`, and for
 * a model the switches `pinned`, `read_only` and `discard`.
 *
 * They hold on each device apart. A budget below the tag's live bytes only stops new allocations.
 *
 * # Safety
 * Both arguments must be strings.
 */
aclError aclallocConfigureTag(const char *tag, const char *config);

/**
 * The name of tag number `index`, counted from 0 in the order of their making, or NULL after the
 * last. The string lives as long as the tag is remembered, and at least until this thread asks for another.
 */
const char *aclallocGetTagName(size_t index);

/**
 * A number for what the scopes give to the calling code, or 0 outside any. One plain tag has another number in
 * each model. Also stores whether that is a model that is loading, unless `isLoading` is NULL.
 *
 * # Safety
 * `isLoading` must be NULL or valid for writing.
 */
uint32_t aclallocGetScopeNumber(bool *isLoading);

/**
 * Gives the physical memory of a tag, or with NULL of the whole pool, back to the driver and keeps
 * its addresses. Sleeping again does nothing.
 *
 * It first waits for all work on the device, and fails with 207000 during a capture there. Until
 * `aclallocWake`, allocations with the tag fail and frees work. If the host has too little memory, nothing changes.
 *
 * # Safety
 * `tag` must be NULL or a string. Nothing may touch the blocks while they sleep.
 */
aclError aclallocSleep(int32_t device,
                       const char *tag,
                       uint32_t flags);

/**
 * Gives a sleeping tag, or with NULL all that sleep, memory again at the same addresses. Waking
 * again does nothing. If the device has too little memory, the result is 207001 and nothing changes.
 *
 * # Safety
 * `tag` must be NULL or a string.
 */
aclError aclallocWake(int32_t device, const char *tag);

/**
 * The `alloc` function of PyTorch's pluggable allocator: `aclallocMallocOrThrow` on a GPU.
 *
 * Its blocks are ordered as those of `aclallocMallocForRuntime` are.
 *
 * # Safety
 * The caller must be able to take a C++ exception. The stream is trusted to be alive during the call.
 */
void *aclallocTorchAlloc(size_t size, int device, aclrtStream stream);

/**
 * The `free` function that goes with `aclallocTorchAlloc`. The stream may be gone. Until
 * `aclallocTorchInit` has run, the block waits for all of the device's work. A bad pointer is logged.
 *
 * # Safety
 * The block must be the caller's to free, and not a buffer's.
 */
void aclallocTorchFree(void *ptr, size_t size, int device, aclrtStream stream);

/**
 * PyTorch's `set_init_fn` hook, which says that the hooks for recorded streams and for graphs are set too.
 * From now on a freed block serves its own stream at once, and running out of memory throws the
 * `c10::OutOfMemoryError` of the PyTorch that is loaded, instead of `std::bad_alloc`.
 */
void aclallocTorchInit(int deviceCount);

/**
 * Says that a stream is PyTorch's own: it lives for ever, and may read any of PyTorch's blocks. Without
 * this the stream is safe too, but slower, and PyTorch's cache moves only at a trim or a shortage.
 *
 * # Safety
 * The stream must never be destroyed.
 */
aclError aclallocTorchTrustStream(int device, aclrtStream stream);

/**
 * PyTorch's `set_reset_fn` hook, behind `empty_cache()`: trims every GPU that is in use, and is the one
 * trim that reaches what PyTorch keeps for its graphs. Like PyTorch's own, it waits for all streams of a GPU
 * that has idle memory.
 */
void aclallocTorchEmptyCache(void);

/**
 * PyTorch's `set_record_stream_fn` hook: `aclallocRecordStream`, which here ignores a pointer that
 * is not ours.
 *
 * # Safety
 * The stream is trusted to be alive during the call.
 */
void aclallocTorchRecordStream(void *ptr, aclrtStream stream);

/**
 * PyTorch's `set_base_alloc_fn` hook: the start and the size of the block that holds `ptr`. Any
 * other pointer gives itself and size 0.
 *
 * # Safety
 * `size` must be NULL or valid for writing.
 */
void *aclallocTorchGetBase(void *ptr, size_t *size);

/**
 * PyTorch's `set_memory_fraction_fn` hook: keeps the device's built-in allocators within this share
 * of its memory. A lower `limit` still holds.
 */
void aclallocTorchSetMemoryFraction(double fraction, int device);

/**
 * PyTorch's `set_begin_allocate_to_pool` hook: `aclallocBeginCapture` for its pair of numbers, and
 * for its own requests only. The filter is ignored, since the driver knows which streams are capturing.
 */
void aclallocTorchBeginCapture(int device, uint64_t id0, uint64_t id1, void *filter);

/**
 * PyTorch's `set_end_allocate_to_pool_fn` hook: `aclallocEndCapture`. It may follow
 * `aclallocTorchAbandonCaptures`.
 */
void aclallocTorchEndCapture(int device, uint64_t id0, uint64_t id1);

/**
 * Ends the captures that PyTorch has announced on this thread, if any. Call it once a capture has failed,
 * since PyTorch may then skip its hook.
 */
void aclallocTorchAbandonCaptures(void);

/**
 * PyTorch's `set_release_pool` hook: `aclallocReleaseGraphPool`.
 */
void aclallocTorchReleaseGraphPool(int device, uint64_t id0, uint64_t id1);

/**
 * `aclallocEndStream`, for a stream that PyTorch has used but does not own. It is never needed, but lets
 * PyTorch's cache move freely again.
 */
aclError aclallocTorchDetach(aclrtStream stream);

/**
 * The `alloc` function for a `torch.cuda.MemPool`, which asks for whole segments. A failure gives
 * NULL.
 *
 * # Safety
 * The stream is trusted to be alive during the call.
 */
void *aclallocTorchAllocSegment(size_t size, int device, aclrtStream stream);

/**
 * The `free` function that goes with `aclallocTorchAllocSegment`: `aclallocFreeAfterDevice`. The pool's idle
 * memory then goes back to the driver, where PyTorch's allocator looks for it. Only on a device that is
 * nearly full does the call wait for that. A failure is logged.
 *
 * # Safety
 * The segment must be the caller's to free.
 */
void aclallocTorchFreeSegment(void *ptr, size_t size, int device, aclrtStream stream);

/**
 * Like `aclallocTorchFreeSegment`, but waits as `cudaFree` does, so the driver has the memory on return.
 *
 * # Safety
 * The segment must be the caller's to free.
 */
void aclallocTorchReleaseSegment(void *ptr, size_t size, int device, aclrtStream stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ACLALLOC_ACLALLOC_H */
