/* What aclalloc/torch.hpp needs of the library beyond PyTorch's hooks. Programs do not call it. */

#ifndef ACLALLOC_ACLALLOC_TORCH_LIBRARY_H
#define ACLALLOC_ACLALLOC_TORCH_LIBRARY_H

/* Generated from src/ffi/. To refresh: ACLALLOC_UPDATE_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "../../aclalloc.h"

/**
 * A device's pool, in bytes unless they are counts.
 */
typedef struct aclallocTorchFigures {
  /**
   * What it holds.
   */
  size_t reserved;
  /**
   * The part of that which no live block of any runtime has.
   */
  size_t idle;
  /**
   * The part of `reserved` that is for small blocks.
   */
  size_t reservedForSmallBlocks;
  /**
   * The most that it has held since the peaks were reset.
   */
  size_t peakReserved;
  /**
   * All that it has ever taken from the driver.
   */
  size_t taken;
  /**
   * How often it has taken some.
   */
  size_t growthCount;
  /**
   * How often it has given some back.
   */
  size_t releaseCount;
} aclallocTorchFigures;

/**
 * Addresses of the pool that serve one purpose.
 */
typedef struct aclallocTorchRun {
  /**
   * The first.
   */
  size_t address;
  /**
   * How many.
   */
  size_t size;
  /**
   * NULL for the default stream, and for memory that none of PyTorch's streams holds.
   */
  aclrtStream stream;
  /**
   * PyTorch's name for the graph pool, or zeros.
   */
  uint64_t pool[2];
  /**
   * Whether it is for small blocks.
   */
  bool isSmall;
} aclallocTorchRun;

/**
 * An amount that rises and falls.
 */
typedef struct aclallocTorchLevel {
  /**
   * What it is.
   */
  size_t current;
  /**
   * The most that it has been since the peaks were reset.
   */
  size_t peak;
  /**
   * All that it has ever risen by.
   */
  size_t gained;
} aclallocTorchLevel;

/**
 * The pinned pool.
 */
typedef struct aclallocTorchPinnedFigures {
  /**
   * The blocks that are live, or wait for their copies.
   */
  struct aclallocTorchLevel blocks;
  /**
   * Their bytes.
   */
  struct aclallocTorchLevel blockBytes;
  /**
   * The pinned ranges.
   */
  struct aclallocTorchLevel ranges;
  /**
   * Their bytes.
   */
  struct aclallocTorchLevel rangeBytes;
  /**
   * All the time that pinning has taken.
   */
  uint64_t pinningMicroseconds;
  /**
   * The same for unpinning.
   */
  uint64_t unpinningMicroseconds;
} aclallocTorchPinnedFigures;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * `aclallocTorchAlloc`, with an error number in place of an exception. Running out is not logged, since
 * PyTorch and its programs often expect that and go on.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing. The stream is trusted to be alive during the call.
 */
aclError aclallocTorchMalloc(void **ptr, size_t size, int device, aclrtStream stream);

/**
 * `aclallocTorchMalloc` in a capture into the graph pool with these numbers, however many are open.
 *
 * # Safety
 * As for `aclallocTorchMalloc`.
 */
aclError aclallocTorchMallocInGraph(void **ptr,
                                    size_t size,
                                    int device,
                                    aclrtStream stream,
                                    uint64_t id0,
                                    uint64_t id1);

/**
 * A segment for one of PyTorch's private pools, which `aclallocFreeAfterDevice` frees. It lies in the memory
 * of the graph pool with these numbers, if there is one, and never in another graph's.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing. The stream is trusted to be alive during the call.
 */
aclError aclallocTorchMallocSegment(void **ptr,
                                    size_t size,
                                    int device,
                                    aclrtStream stream,
                                    uint64_t id0,
                                    uint64_t id1);

/**
 * Stores a number for the scopes around a request on this stream, or 0 outside any. Blocks with different
 * numbers must not share a segment. It fails if the scopes' memory is asleep.
 *
 * # Safety
 * `number` must be NULL or valid for writing. The stream is trusted to be alive during the call.
 */
aclError aclallocTorchGetScope(uint32_t *number, int device, aclrtStream stream);

/**
 * `aclallocTorchReleaseGraphPool`, for graphs that are never launched afterwards. A trim or a shortage then
 * waits for the device, as `cudaFree` would, and needs no word from the driver.
 */
aclError aclallocTorchEndGraphPool(int device, uint64_t id0, uint64_t id1);

/**
 * `aclallocTrim`, which returns the bytes released and leaves alone what other runtimes keep for their graphs.
 * With `isShort`, it includes what PyTorch keeps for its own.
 */
size_t aclallocTorchTrim(int device,
                         size_t keepBytes,
                         bool isShort);

/**
 * Says that PyTorch has a stream on which it may queue work without a word. Freed blocks wait for that work
 * too, at one query of the stream whenever they change streams.
 *
 * # Safety
 * The stream must be the device's, and never be destroyed.
 */
aclError aclallocTorchAddSpareStream(int device, aclrtStream stream);

/**
 * Says that a device will read its peers' memory, whether or not it allocates any.
 */
aclError aclallocTorchAddPeer(int device);

/**
 * Reads the figures, with no driver call.
 *
 * # Safety
 * `figures` must be NULL or valid for writing.
 */
aclError aclallocTorchGetFigures(int device, struct aclallocTorchFigures *figures);

/**
 * Lists the pool's memory in address order, without other runtimes' blocks and without what sleeps. Stores
 * at most `capacity` runs, and returns how many there are.
 *
 * # Safety
 * `runs` must be valid for writing `capacity` runs.
 */
size_t aclallocTorchGetRuns(int device, struct aclallocTorchRun *runs, size_t capacity);

/**
 * How many frees on the device have stopped waiting for other streams. With `asksDriver`, it first finishes
 * those that are due.
 */
size_t aclallocTorchCountFinishedFrees(int device, bool asksDriver);

/**
 * Replaces with NULL each of the freed blocks that no longer waits for another stream.
 *
 * # Safety
 * `blocks` must be NULL, or valid for reading and writing `count` pointers.
 */
aclError aclallocTorchKeepPending(int device, void **blocks, size_t count);

/**
 * Stores a token by which other processes can map these bytes of a live block, until `aclallocTorchWithdraw`.
 *
 * # Safety
 * `token` must be NULL or valid for writing.
 */
aclError aclallocTorchSend(uint64_t *token, void *ptr, size_t size, int device);

/**
 * Ends the token, if any, of a block that is about to be freed.
 */
void aclallocTorchWithdraw(void *ptr);

/**
 * Maps the bytes that another process has sent, for `device` and its peers to read and write.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing.
 */
aclError aclallocTorchReceive(void **ptr, uint64_t token, int device);

/**
 * Waits for the devices that may be using received bytes, and unmaps them. A failure is logged.
 *
 * # Safety
 * The bytes must be the caller's to give up.
 */
void aclallocTorchCloseReceived(void *ptr);

/**
 * A block of the pinned pool. `device` pins more only if no other has started, since that would start it.
 * A failure is not logged.
 *
 * # Safety
 * `ptr` must be NULL or valid for writing.
 */
aclError aclallocTorchMallocPinned(void **ptr, size_t size, int device);

/**
 * Makes the free of the pinned block that holds `ptr` wait for a stream, and says whether there is one.
 *
 * # Safety
 * `isOurs` must be NULL or valid for writing. The stream is trusted to be alive during the call.
 */
aclError aclallocTorchRecordPinned(void *ptr, int device, aclrtStream stream, bool *isOurs);

/**
 * Frees a block of `aclallocTorchMallocPinned`, after the work on its recorded streams. A bad pointer is logged.
 *
 * # Safety
 * The block must be the caller's to free.
 */
void aclallocTorchFreePinned(void *ptr);

/**
 * Unpins the pinned pool's idle memory. Like `cudaFreeHost`, it may wait for every device.
 */
aclError aclallocTorchEmptyPinnedCache(void);

/**
 * Reads the figures, with no driver call. With `resetsPeaks`, it first lowers each peak to the present value.
 *
 * # Safety
 * `figures` must be NULL or valid for writing.
 */
aclError aclallocTorchGetPinnedFigures(struct aclallocTorchPinnedFigures *figures, bool resetsPeaks);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ACLALLOC_ACLALLOC_TORCH_LIBRARY_H */
