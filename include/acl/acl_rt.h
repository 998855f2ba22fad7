/* Devices, contexts, streams, events, memory and copies. */

#ifndef ACLALLOC_ACL_ACL_RT_H
#define ACLALLOC_ACL_ACL_RT_H

/* Generated from src/ffi/. To refresh: ACLALLOC_UPDATE_HEADERS=1 cargo test --test headers */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include "acl_base.h"
#include "acl_rt_allocator.h"

/**
 * A stream can wait for the event.
 */
#define ACL_EVENT_SYNC 1U

/**
 * The host can query and wait for the event, as it can for any here.
 */
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 2U

/**
 * The event keeps the time at which it completed.
 */
#define ACL_EVENT_TIME_LINE 8U

/**
 * An event that only the device uses. Not supported.
 */
#define ACL_EVENT_DEVICE_USE_ONLY 16U

/**
 * An event that one of CANN's captured models shares with the outside. Not supported.
 */
#define ACL_EVENT_EXTERNAL 32U

/**
 * An event that other processes can open. Not supported.
 */
#define ACL_EVENT_IPC 64U

/**
 * The most ranges of damaged memory in one report.
 */
#define ACL_RT_MEM_UCE_INFO_MAX_NUM 20

/**
 * Gives the memory an address on the device.
 */
#define ACL_HOST_REG_MAPPED 2UL

/**
 * The memory is another device's I/O window.
 */
#define ACL_HOST_REG_IOMEMORY 4UL

/**
 * The device will only read the memory.
 */
#define ACL_HOST_REG_READONLY 8UL

/**
 * Pins the memory, so that copies with it are asynchronous.
 */
#define ACL_HOST_REG_PINNED 268435456UL

/**
 * The major version of the CANN interface that is offered.
 */
#define ACL_MAJOR_VERSION 1

/**
 * Its minor version.
 */
#define ACL_MINOR_VERSION 17

/**
 * Its patch version.
 */
#define ACL_PATCH_VERSION 0

/**
 * The size of the buffer that aclsysGetVersionStr fills.
 */
#define ACL_PKG_VERSION_MAX_SIZE 128

/**
 * Device memory that is not in a reservation made by aclrtReserveMemAddress.
 */
#define ACL_RT_MEM_TYPE_DEV 2U

/**
 * Memory of the image processor, which no device here has.
 */
#define ACL_RT_MEM_TYPE_DVPP 8U

/**
 * An address in a reservation made by aclrtReserveMemAddress.
 */
#define ACL_RT_MEM_TYPE_RSVD 16U

/**
 * Only the processes that are then listed may import the memory.
 */
#define ACL_RT_IPC_MEM_EXPORT_FLAG_DEFAULT 0UL

/**
 * Any process of the same user may.
 */
#define ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION 1UL

#define ACL_RT_IPC_MEM_IMPORT_FLAG_DEFAULT 0UL

/**
 * Also lets the current device use the other memory of the exporter's device.
 */
#define ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS 1UL

#define ACL_RT_VMM_EXPORT_FLAG_DEFAULT 0UL

#define ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION 1UL

/**
 * A hint to spend more at creation and less at each launch. It is kept, and has no effect.
 */
#define ACL_STREAM_FAST_LAUNCH 1U

/**
 * A hint to spin while waiting. It is kept, and has no effect.
 */
#define ACL_STREAM_FAST_SYNC 2U

/**
 * A stream that holds the tasks of one of CANN's compiled models. Not supported.
 */
#define ACL_STREAM_PERSISTENT 4U

/**
 * A hint that the queue will be long. It is kept, and has no effect.
 */
#define ACL_STREAM_HUGE 8U

/**
 * A stream that the device's CPU schedules for such a model. Not supported.
 */
#define ACL_STREAM_CPU_SCHEDULE 16U

/**
 * A stream that only the device uses. Not supported.
 */
#define ACL_STREAM_DEVICE_USE_ONLY 32U

/**
 * After a failed task, a stream runs the later ones.
 */
#define ACL_CONTINUE_ON_FAILURE 0U

/**
 * After a failed task, a stream skips the later ones.
 */
#define ACL_STOP_ON_FAILURE 1U

/**
 * Waits until the word minus the value, as a signed number, is not negative.
 */
#define ACL_STREAM_WAIT_VALUE_GEQ 0U

/**
 * Waits until the word equals the value.
 */
#define ACL_STREAM_WAIT_VALUE_EQ 1U

/**
 * Waits until some bit is set in both the word and the value.
 */
#define ACL_STREAM_WAIT_VALUE_AND 2U

/**
 * Waits until some bit is clear in both the word and the value.
 */
#define ACL_STREAM_WAIT_VALUE_NOR 3U

/**
 * Where memory is.
 */
typedef enum aclrtMemLocationType {
  ACL_MEM_LOCATION_TYPE_HOST = 0,
  ACL_MEM_LOCATION_TYPE_DEVICE = 1,
  ACL_MEM_LOCATION_TYPE_UNREGISTERED = 2,
  ACL_MEM_LOCATION_TYPE_MANAGED = 3,
  ACL_MEM_LOCATION_TYPE_HOST_NUMA = 4,
} aclrtMemLocationType;

/**
 * A property of a device. CANN's others describe Ascend chips, and are left out.
 */
typedef enum aclrtDevAttr {
  ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE = 301,
} aclrtDevAttr;

/**
 * The direction that the caller expects of a copy. The addresses decide the real one.
 */
typedef enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST = 0,
  ACL_MEMCPY_HOST_TO_DEVICE = 1,
  ACL_MEMCPY_DEVICE_TO_HOST = 2,
  ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
  ACL_MEMCPY_DEFAULT = 4,
  ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE = 5,
  ACL_MEMCPY_INNER_DEVICE_TO_DEVICE = 6,
  ACL_MEMCPY_INTER_DEVICE_TO_DEVICE = 7,
} aclrtMemcpyKind;

/**
 * The answer of aclrtQueryEventStatus, in which complete is 1.
 */
typedef enum aclrtEventRecordedStatus {
  ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
  ACL_EVENT_RECORDED_STATUS_COMPLETE = 1,
} aclrtEventRecordedStatus;

/**
 * The answer of aclrtQueryEvent, in which complete is 0.
 */
typedef enum aclrtEventStatus {
  ACL_EVENT_STATUS_COMPLETE = 0,
  ACL_EVENT_STATUS_NOT_READY = 1,
  ACL_EVENT_STATUS_RESERVED = 2,
} aclrtEventStatus;

/**
 * Whether the streams that wait for an event may go on.
 */
typedef enum aclrtEventWaitStatus {
  ACL_EVENT_WAIT_STATUS_COMPLETE = 0,
  ACL_EVENT_WAIT_STATUS_NOT_READY = 1,
  ACL_EVENT_WAIT_STATUS_RESERVED = 65535,
} aclrtEventWaitStatus;

/**
 * The part of an Ascend chip that has failed.
 */
typedef enum aclrtErrorType {
  ACL_RT_NO_ERROR = 0,
  ACL_RT_ERROR_MEMORY = 1,
  ACL_RT_ERROR_L2 = 2,
  ACL_RT_ERROR_AICORE = 3,
  ACL_RT_ERROR_LINK = 4,
  ACL_RT_ERROR_L3_PORT = 5,
  ACL_RT_ERROR_OTHERS = 65535,
} aclrtErrorType;

/**
 * The cause of an AI core's failure.
 */
typedef enum aclrtAicoreErrorType {
  ACL_RT_AICORE_ERROR_UNKNOWN = 0,
  ACL_RT_AICORE_ERROR_SW = 1,
  ACL_RT_AICORE_ERROR_HW_LOCAL = 2,
} aclrtAicoreErrorType;

/**
 * Which member of an aclrtMallocAttrValue is meant.
 */
typedef enum aclrtMallocAttrType {
  ACL_RT_MEM_ATTR_RSV = 0,
  ACL_RT_MEM_ATTR_MODULE_ID = 1,
  ACL_RT_MEM_ATTR_DEVICE_ID = 2,
  ACL_RT_MEM_ATTR_VA_FLAG = 3,
} aclrtMallocAttrType;

/**
 * How a device will use registered host memory.
 */
typedef enum aclrtHostRegisterType {
  ACL_HOST_REGISTER_MAPPED = 0,
  ACL_HOST_REGISTER_IOMEMORY = 4,
  ACL_HOST_REGISTER_READONLY = 8,
} aclrtHostRegisterType;

/**
 * Where the program runs.
 */
typedef enum aclrtRunMode {
  ACL_DEVICE = 0,
  ACL_HOST = 1,
} aclrtRunMode;

/**
 * Whose last error is meant.
 */
typedef enum aclrtLastErrLevel {
  ACL_RT_THREAD_LEVEL = 0,
} aclrtLastErrLevel;

/**
 * A wish about page size and bandwidth. A device here has one kind of memory, which serves all.
 */
typedef enum aclrtMemMallocPolicy {
  ACL_MEM_MALLOC_HUGE_FIRST = 0,
  ACL_MEM_MALLOC_HUGE_ONLY = 1,
  ACL_MEM_MALLOC_NORMAL_ONLY = 2,
  ACL_MEM_MALLOC_HUGE_FIRST_P2P = 3,
  ACL_MEM_MALLOC_HUGE_ONLY_P2P = 4,
  ACL_MEM_MALLOC_NORMAL_ONLY_P2P = 5,
  ACL_MEM_MALLOC_HUGE1G_ONLY = 6,
  ACL_MEM_MALLOC_HUGE1G_ONLY_P2P = 7,
  ACL_MEM_TYPE_LOW_BAND_WIDTH = 256,
  ACL_MEM_TYPE_HIGH_BAND_WIDTH = 4096,
  ACL_MEM_ACCESS_USER_SPACE_READONLY = 1048576,
} aclrtMemMallocPolicy;

/**
 * A kind of memory. Devices here count as having HBM and no DDR.
 */
typedef enum aclrtMemAttr {
  ACL_DDR_MEM = 0,
  ACL_HBM_MEM = 1,
  ACL_DDR_MEM_HUGE = 2,
  ACL_DDR_MEM_NORMAL = 3,
  ACL_HBM_MEM_HUGE = 4,
  ACL_HBM_MEM_NORMAL = 5,
  ACL_DDR_MEM_P2P_HUGE = 6,
  ACL_DDR_MEM_P2P_NORMAL = 7,
  ACL_HBM_MEM_P2P_HUGE = 8,
  ACL_HBM_MEM_P2P_NORMAL = 9,
  ACL_HBM_MEM_HUGE1G = 10,
  ACL_HBM_MEM_P2P_HUGE1G = 11,
  ACL_MEM_NORMAL = 12,
  ACL_MEM_HUGE = 13,
  ACL_MEM_HUGE1G = 14,
  ACL_MEM_P2P_NORMAL = 15,
  ACL_MEM_P2P_HUGE = 16,
  ACL_MEM_P2P_HUGE1G = 17,
} aclrtMemAttr;

/**
 * How physical memory can be shared with another process.
 */
typedef enum aclrtMemHandleType {
  ACL_MEM_HANDLE_TYPE_NONE = 0,
  ACL_MEM_HANDLE_TYPE_POSIX = 2,
} aclrtMemHandleType;

/**
 * How physical memory is held.
 */
typedef enum aclrtMemAllocationType {
  ACL_MEM_ALLOCATION_TYPE_PINNED = 0,
} aclrtMemAllocationType;

/**
 * Which granularity is asked for.
 */
typedef enum aclrtMemGranularityOptions {
  ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
  ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED = 1,
  ACL_RT_MEM_ALLOC_GRANULARITY_UNDEF = 65535,
} aclrtMemGranularityOptions;

/**
 * What a device may do with a mapping.
 */
typedef enum aclrtMemAccessFlags {
  ACL_RT_MEM_ACCESS_FLAGS_NONE = 0,
  ACL_RT_MEM_ACCESS_FLAGS_READ = 1,
  ACL_RT_MEM_ACCESS_FLAGS_READWRITE = 3,
} aclrtMemAccessFlags;

/**
 * The form of a shareable handle: a uint64_t, or an aclrtMemFabricHandle.
 */
typedef enum aclrtMemSharedHandleType {
  ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT = 1,
  ACL_MEM_SHARE_HANDLE_TYPE_FABRIC = 2,
} aclrtMemSharedHandleType;

/**
 * Whether a stream's work has ended.
 */
typedef enum aclrtStreamStatus {
  ACL_STREAM_STATUS_COMPLETE = 0,
  ACL_STREAM_STATUS_NOT_READY = 1,
  ACL_STREAM_STATUS_RESERVED = 65535,
} aclrtStreamStatus;

/**
 * An option in an aclrtStreamConfigHandle.
 */
typedef enum aclrtStreamConfigAttr {
  ACL_RT_STREAM_WORK_ADDR_PTR = 0,
  ACL_RT_STREAM_WORK_SIZE = 1,
  ACL_RT_STREAM_FLAG = 2,
  ACL_RT_STREAM_PRIORITY = 3,
} aclrtStreamConfigAttr;

/**
 * A place for memory. For a device, `id` is its number.
 */
typedef struct aclrtMemLocation {
  uint32_t id;
  enum aclrtMemLocationType type;
} aclrtMemLocation;

/**
 * Where the two ends of some copies in a batch are. `rsv` must be zero.
 */
typedef struct aclrtMemcpyBatchAttr {
  struct aclrtMemLocation dstLoc;
  struct aclrtMemLocation srcLoc;
  uint8_t rsv[16];
} aclrtMemcpyBatchAttr;

/**
 * A range of memory with an error that cannot be corrected.
 */
typedef struct aclrtMemUceInfo {
  void *addr;
  size_t len;
  size_t reserved[14];
} aclrtMemUceInfo;

/**
 * A list of such ranges.
 */
typedef struct aclrtMemUceInfoArray {
  size_t arraySize;
  struct aclrtMemUceInfo memUceInfoArray[ACL_RT_MEM_UCE_INFO_MAX_NUM];
} aclrtMemUceInfoArray;

/**
 * What more is known of a fault, by its type.
 */
typedef union aclrtErrorInfoDetail {
  struct aclrtMemUceInfoArray uceInfo;
  enum aclrtAicoreErrorType aicoreErrType;
} aclrtErrorInfoDetail;

/**
 * A report of a device's fault.
 */
typedef struct aclrtErrorInfo {
  uint8_t tryRepair;
  uint8_t hasDetail;
  uint8_t reserved[2];
  enum aclrtErrorType errorType;
  union aclrtErrorInfoDetail detail;
} aclrtErrorInfo;

/**
 * The value of an allocation attribute.
 */
typedef union aclrtMallocAttrValue {
  uint16_t moduleId;
  uint32_t deviceId;
  uint32_t vaFlag;
  uint8_t rsv[8];
} aclrtMallocAttrValue;

/**
 * One attribute of an allocation.
 */
typedef struct aclrtMallocAttribute {
  enum aclrtMallocAttrType attr;
  union aclrtMallocAttrValue value;
} aclrtMallocAttribute;

/**
 * A list of allocation attributes.
 */
typedef struct aclrtMallocConfig {
  struct aclrtMallocAttribute *attrs;
  size_t numAttrs;
} aclrtMallocConfig;

/**
 * What aclrtPointerGetAttributes knows about an address.
 */
typedef struct aclrtPtrAttributes {
  struct aclrtMemLocation location;
  uint32_t pageSize;
  uint32_t rsv[4];
} aclrtPtrAttributes;

/**
 * The properties of physical memory.
 */
typedef struct aclrtPhysicalMemProp {
  enum aclrtMemHandleType handleType;
  enum aclrtMemAllocationType allocationType;
  enum aclrtMemAttr memAttr;
  struct aclrtMemLocation location;
  uint64_t reserve;
} aclrtPhysicalMemProp;

/**
 * What one device may do with a mapping.
 */
typedef struct aclrtMemAccessDesc {
  enum aclrtMemAccessFlags flags;
  struct aclrtMemLocation location;
  uint8_t rsv[12];
} aclrtMemAccessDesc;

/**
 * Host code that a stream runs in its turn.
 */
typedef void (*aclrtHostFunc)(void *args);

/**
 * A shareable handle. Here it reaches the processes of one machine only.
 */
typedef struct aclrtMemFabricHandle {
  uint8_t data[128];
} aclrtMemFabricHandle;

/**
 * The options of a stream on CANN's smallest chips. As in CANN for servers, no function takes it;
 * programs that look for one with dlsym need the type.
 */
typedef struct aclrtStreamConfigHandle {
  void *workptr;
  size_t workSize;
  size_t flag;
  uint32_t priority;
} aclrtStreamConfigHandle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes up to 4096 copies between host and device, in any order. `attrs[k]` describes the items from
 * `attrsIndexes[k]` on. Stores the item at fault in `failIndex`, or SIZE_MAX if there is none.
 */
aclError aclrtMemcpyBatch(void **dsts,
                          size_t *destMaxs,
                          void **srcs,
                          size_t *sizes,
                          size_t numBatches,
                          struct aclrtMemcpyBatchAttr *attrs,
                          size_t *attrsIndexes,
                          size_t numAttrs,
                          size_t *failIndex);

/**
 * As aclrtMemcpyBatch, for any number of copies, queued like aclrtMemcpyAsync. The arrays are not
 * needed after the call.
 */
aclError aclrtMemcpyBatchAsync(void **dsts,
                               size_t *destMaxs,
                               void **srcs,
                               size_t *sizes,
                               size_t numBatches,
                               struct aclrtMemcpyBatchAttr *attrs,
                               size_t *attrsIndexes,
                               size_t numAttrs,
                               size_t *failIndex,
                               aclrtStream stream);

/**
 * As aclrtMemcpyBatch, without `failIndex`. The error's text names the item at fault.
 */
aclError aclrtMemcpyBatchV2(void **dsts,
                            size_t *destMaxs,
                            void **srcs,
                            size_t *sizes,
                            size_t numBatches,
                            struct aclrtMemcpyBatchAttr *attrs,
                            size_t *attrsIndexes,
                            size_t numAttrs);

/**
 * As aclrtMemcpyBatchAsync, without `failIndex`. The error's text names the item at fault.
 */
aclError aclrtMemcpyBatchAsyncV2(void **dsts,
                                 size_t *destMaxs,
                                 void **srcs,
                                 size_t *sizes,
                                 size_t numBatches,
                                 struct aclrtMemcpyBatchAttr *attrs,
                                 size_t *attrsIndexes,
                                 size_t numAttrs,
                                 aclrtStream stream);

/**
 * Adds a reference to the device's default context, and makes it this thread's current context.
 * On CUDA the device's primary context becomes current too.
 */
aclError aclrtSetDevice(int32_t deviceId);

/**
 * Drops a reference to the device's default context. With the last, waits for that context's
 * streams and destroys them and it. Memory and events stay valid.
 */
aclError aclrtResetDevice(int32_t deviceId);

/**
 * As aclrtResetDevice, dropping all references.
 */
aclError aclrtResetDeviceForce(int32_t deviceId);

/**
 * Stores the device of this thread's current context.
 */
aclError aclrtGetDevice(int32_t *deviceId);

/**
 * Stores the number of devices. The host back end has one.
 */
aclError aclrtGetDeviceCount(uint32_t *count);

/**
 * Stores a property of a device.
 */
aclError aclrtGetDeviceInfo(uint32_t deviceId, enum aclrtDevAttr attr, int64_t *value);

/**
 * Waits for every stream that the library knows on the current device, but for those of other contexts.
 * It is refused while a stream of the current context is being captured.
 */
aclError aclrtSynchronizeDevice(void);

/**
 * As aclrtSynchronizeDevice, for at most `timeout` milliseconds; -1 is no limit.
 */
aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout);

/**
 * Makes a context with a default stream of its own, and makes it this thread's current context.
 */
aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId);

/**
 * Waits for the streams of a context made by aclrtCreateContext, and destroys them and it.
 */
aclError aclrtDestroyContext(aclrtContext context);

/**
 * Makes a context, and so its device, current on this thread. Threads may share a context.
 */
aclError aclrtSetCurrentContext(aclrtContext context);

/**
 * Stores this thread's current context. Without one, stores NULL and fails.
 */
aclError aclrtGetCurrentContext(aclrtContext *context);

/**
 * Stores the handle of the stream that NULL stands for in the current context.
 */
aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream);

/**
 * Stores 1 if one device can be given access to the memory of another, else 0.
 */
aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId, int32_t peerDeviceId);

/**
 * Lets the current device use what aclrtMalloc gives on the peer. `flags` must be 0.
 */
aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags);

/**
 * Undoes aclrtDeviceEnablePeerAccess, also after the peer was reset.
 */
aclError aclrtDeviceDisablePeerAccess(int32_t peerDeviceId);

/**
 * Copies `count` bytes into a destination of `destMax`, and returns when they are there. It waits
 * for no stream. The addresses decide the direction, whatever `kind` says.
 */
aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count, enum aclrtMemcpyKind kind);

/**
 * As aclrtMemcpy, queued on a stream. With pageable memory it waits for the stream and copies
 * before it returns. One end must be device memory.
 */
aclError aclrtMemcpyAsync(void *dst,
                          size_t destMax,
                          const void *src,
                          size_t count,
                          enum aclrtMemcpyKind kind,
                          aclrtStream stream);

/**
 * As aclrtMemcpy, for `height` rows of `width` bytes that start a pitch apart.
 */
aclError aclrtMemcpy2d(void *dst,
                       size_t dpitch,
                       const void *src,
                       size_t spitch,
                       size_t width,
                       size_t height,
                       enum aclrtMemcpyKind kind);

/**
 * As aclrtMemcpy2d, queued like aclrtMemcpyAsync.
 */
aclError aclrtMemcpy2dAsync(void *dst,
                            size_t dpitch,
                            const void *src,
                            size_t spitch,
                            size_t width,
                            size_t height,
                            enum aclrtMemcpyKind kind,
                            aclrtStream stream);

/**
 * Sets `count` of `maxCount` bytes to the low byte of `value`, and returns when they are set.
 * It waits for no stream.
 */
aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count);

/**
 * As aclrtMemset, queued like aclrtMemcpyAsync.
 */
aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count, aclrtStream stream);

/**
 * Makes an event on the current device that can be waited for, timed and reset.
 */
aclError aclrtCreateEvent(aclrtEvent *event);

/**
 * Makes an event that can do what its ACL_EVENT_ flags say. The bit 0x4 counts as ACL_EVENT_SYNC.
 */
aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag);

/**
 * As aclrtCreateEventWithFlag, for an event that is complete until recorded and is never reset.
 */
aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag);

/**
 * Destroys an event without waiting. Streams that wait for its record go on waiting.
 */
aclError aclrtDestroyEvent(aclrtEvent event);

/**
 * Makes the event stand for the work queued on the stream so far, in place of its earlier record.
 */
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);

/**
 * Makes the event count as never recorded once the stream gets here, unless it is recorded again.
 */
aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);

/**
 * Makes later work on the stream wait for the event's latest record, which may be on another device.
 */
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);

/**
 * Stores whether the event has completed.
 */
aclError aclrtQueryEventStatus(aclrtEvent event, enum aclrtEventRecordedStatus *status);

/**
 * The older form of aclrtQueryEventStatus, with other numbers for its answers.
 */
aclError aclrtQueryEvent(aclrtEvent event, enum aclrtEventStatus *status);

/**
 * Stores whether a stream that waits for the event may go on.
 */
aclError aclrtQueryEventWaitStatus(aclrtEvent event, enum aclrtEventWaitStatus *status);

/**
 * Waits for the event's latest record. Without one, returns at once.
 */
aclError aclrtSynchronizeEvent(aclrtEvent event);

/**
 * As aclrtSynchronizeEvent, for at most `timeout` milliseconds; -1 is no limit.
 */
aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout);

/**
 * Stores the milliseconds between two completed, timed events; negative if the end came first.
 */
aclError aclrtEventElapsedTime(float *ms, aclrtEvent startEvent, aclrtEvent endEvent);

/**
 * Stores when a timed event completed, in microseconds since the machine started.
 */
aclError aclrtEventGetTimestamp(aclrtEvent event, uint64_t *timestamp);

/**
 * Stores ACL_RT_NO_ERROR for a healthy device, and ACL_RT_ERROR_OTHERS for one that has faulted.
 * The rest of the report is zero: there is no detail, and no repair.
 */
aclError aclrtGetErrorVerbose(int32_t deviceId, struct aclrtErrorInfo *errorInfo);

/**
 * Allocates page-aligned host memory, with which copies are asynchronous.
 */
aclError aclrtMallocHost(void **hostPtr, size_t size);

/**
 * As aclrtMallocHost. `cfg` is checked, and may be NULL; the memory serves every device anyway.
 */
aclError aclrtMallocHostWithCfg(void **ptr, uint64_t size, struct aclrtMallocConfig *cfg);

/**
 * Frees memory from aclrtMallocHost. It returns at once, and the memory goes back when the work
 * already queued has ended. NULL is an error.
 */
aclError aclrtFreeHost(void *hostPtr);

/**
 * As aclrtFreeHost, after waiting for the work already queued.
 */
aclError aclrtFreeHostWithDevSync(void *hostPtr);

/**
 * Pins and maps the caller's memory, which starts at a multiple of 4096, and stores its address on
 * the device. The memory must stay allocated until aclrtHostUnregister.
 */
aclError aclrtHostRegister(void *ptr, uint64_t size, enum aclrtHostRegisterType type, void **devPtr);

/**
 * Registers the caller's memory as its ACL_HOST_REG_ flags say. ACL_HOST_REG_MAPPED also suits memory
 * from aclrtMallocHost. The memory must stay allocated until aclrtHostUnregister.
 */
aclError aclrtHostRegisterV2(void *ptr, uint64_t size, uint32_t flag);

/**
 * Stores the device's address for a byte of mapped, registered memory. `flag` must be 0.
 */
aclError aclrtHostGetDevicePointer(void *pHost, void **pDevice, uint32_t flag);

/**
 * Waits as aclrtUnmapMem does, and ends the registration that starts at `ptr`.
 */
aclError aclrtHostUnregister(void *ptr);

/**
 * Waits for the stream, reads two addresses from the device memory at `dst` and `src`, and queues a
 * copy of `count` bytes between them, each moved by its offset.
 */
aclError aclrtMemcpyAsyncWithOffset(void **dst,
                                    size_t destMax,
                                    size_t dstDataOffset,
                                    const void **src,
                                    size_t count,
                                    size_t srcDataOffset,
                                    enum aclrtMemcpyKind kind,
                                    aclrtStream stream);

/**
 * Stores the bytes of device memory that a copy's descriptor needs.
 */
aclError aclrtGetMemcpyDescSize(enum aclrtMemcpyKind kind, size_t *descSize);

/**
 * Writes the description of a copy into the device memory at `desc`. `config` must be NULL.
 */
aclError aclrtSetMemcpyDesc(void *desc,
                            enum aclrtMemcpyKind kind,
                            void *srcAddr,
                            void *dstAddr,
                            size_t count,
                            void *config);

/**
 * Waits for the stream, and queues the copy that `desc` then describes.
 */
aclError aclrtMemcpyAsyncWithDesc(void *desc, enum aclrtMemcpyKind kind, aclrtStream stream);

/**
 * Adds a reference to the library. No other function needs this to have run.
 *
 * `configPath` is NULL, empty, or a JSON file, whose settings have no effect here. A repeat returns
 * ACL_ERROR_REPEAT_INITIALIZE and still adds its reference.
 */
aclError aclInit(const char *configPath);

/**
 * Drops all references to the library. A repeat returns ACL_ERROR_REPEAT_FINALIZE.
 */
aclError aclFinalize(void);

/**
 * Drops one reference to the library, and stores how many are left unless `refCount` is NULL.
 */
aclError aclFinalizeReference(uint64_t *refCount);

/**
 * Stores the version of the CANN interface that is offered.
 */
aclError aclrtGetVersion(int32_t *major, int32_t *minor, int32_t *patch);

/**
 * Writes the CANN release that the package "runtime" follows into ACL_PKG_VERSION_MAX_SIZE bytes.
 */
aclError aclsysGetVersionStr(char *pkgName, char *versionStr);

/**
 * Stores the same release as major * 10000000 + minor * 100000 + patch * 1000.
 */
aclError aclsysGetVersionNum(char *pkgName, int32_t *versionNum);

/**
 * Stores ACL_HOST: the program runs on the host, not on the device.
 */
aclError aclrtGetRunMode(enum aclrtRunMode *runMode);

/**
 * Returns and clears the text of this thread's failed calls, one a line, or NULL if there is none.
 * The text is valid until the thread calls this again.
 */
const char *aclGetRecentErrMsg(void);

/**
 * Returns and clears this thread's last runtime error (107xxx, 207xxx or 507xxx), or 0.
 */
aclError aclrtGetLastError(enum aclrtLastErrLevel level);

/**
 * As aclrtGetLastError, without clearing it.
 */
aclError aclrtPeekAtLastError(enum aclrtLastErrLevel level);

/**
 * Makes one driver allocation on the current device, outside the pool and any registered allocator.
 * The size is rounded up to 32 bytes, plus 32. Every policy gives the same memory.
 */
aclError aclrtMalloc(void **devPtr, size_t size, enum aclrtMemMallocPolicy policy);

/**
 * As aclrtMalloc, without the extra 32 bytes.
 */
aclError aclrtMallocAlign32(void **devPtr, size_t size, enum aclrtMemMallocPolicy policy);

/**
 * As aclrtMalloc. The name refers to the CPU's cache, not to pooling.
 */
aclError aclrtMallocCached(void **devPtr, size_t size, enum aclrtMemMallocPolicy policy);

/**
 * As aclrtMalloc, on the device that `cfg` names, if it is not NULL and names one.
 */
aclError aclrtMallocWithCfg(void **devPtr,
                            size_t size,
                            enum aclrtMemMallocPolicy policy,
                            struct aclrtMallocConfig *cfg);

/**
 * Frees memory from aclrtMalloc and its kin. It returns at once, and the memory goes back when the
 * work already queued has ended and the device is idle, or when a request needs it. NULL is an error.
 */
aclError aclrtFree(void *devPtr);

/**
 * As aclrtFree, after waiting for the work already queued.
 */
aclError aclrtFreeWithDevSync(void *devPtr);

/**
 * Stores the free and total bytes of the current device. Both are 0 for the DDR kinds.
 */
aclError aclrtGetMemInfo(enum aclrtMemAttr attr, size_t *free, size_t *total);

/**
 * Stores whether an address is device memory, pinned host memory or neither.
 */
aclError aclrtPointerGetAttributes(const void *ptr, struct aclrtPtrAttributes *attributes);

/**
 * Checks the range. No CPU cache holds device memory here, so there is nothing to write back.
 */
aclError aclrtMemFlush(void *devPtr, size_t size);

/**
 * Checks the range. No CPU cache holds device memory here, so there is nothing to drop.
 */
aclError aclrtMemInvalidate(void *devPtr, size_t size);

/**
 * Stores the size of which physical memory and its mappings are multiples.
 */
aclError aclrtMemGetAllocationGranularity(struct aclrtPhysicalMemProp *prop,
                                          enum aclrtMemGranularityOptions option,
                                          size_t *granularity);

/**
 * Reserves addresses with no memory behind them. `alignment` is 0 or a power of two, `expectPtr`
 * is NULL or a hint, and `flags` is 0 or 1.
 */
aclError aclrtReserveMemAddress(void **virPtr,
                                size_t size,
                                size_t alignment,
                                void *expectPtr,
                                uint64_t flags);

/**
 * Ends the reservation that starts at `virPtr`, in which nothing may be mapped.
 */
aclError aclrtReleaseMemAddress(void *virPtr);

/**
 * Makes physical memory, whose bytes last wherever it is mapped. The size is rounded up to the
 * granularity. `flags` must be 0.
 */
aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle,
                             size_t size,
                             const struct aclrtPhysicalMemProp *prop,
                             uint64_t flags);

/**
 * Gives up a handle. Memory that is still mapped goes back when it is unmapped.
 */
aclError aclrtFreePhysical(aclrtDrvMemHandle handle);

/**
 * Maps a whole handle inside a reservation, for its device to read and write at once. `offset` and
 * `flags` must be 0.
 */
aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle, uint64_t flags);

/**
 * Waits for all work on the devices that may use it, and removes the mapping that starts at `virPtr`.
 * It is refused while a graph is being captured.
 */
aclError aclrtUnmapMem(void *virPtr);

/**
 * Sets what each of `count` devices may do with one whole mapping. To take a right away, it
 * first waits as aclrtUnmapMem does.
 */
aclError aclrtMemSetAccess(void *virPtr, size_t size, struct aclrtMemAccessDesc *desc, size_t count);

/**
 * Stores 1 if each of `size` addresses has one of the ACL_RT_MEM_TYPE_ bits in `memType`, else 0.
 * `reserve` must be 0.
 */
aclError aclrtCheckMemType(void **addrList,
                           uint32_t size,
                           uint32_t memType,
                           uint32_t *checkResult,
                           uint32_t reserve);

/**
 * Stores the start and size of what holds `ptr`: an allocation of aclrtMalloc (with its padding) or
 * of aclrtMallocHost, or a mapping of aclrtMapMem.
 */
aclError aclrtMemGetAddressRange(void *ptr, void **pbase, size_t *psize);

/**
 * Stores what a location may do with the mapping that holds `virPtr`, as an aclrtMemAccessFlags.
 */
aclError aclrtMemGetAccess(void *virPtr, struct aclrtMemLocation *location, uint64_t *flag);

/**
 * Stores the id by which an exporter admits this process.
 */
aclError aclrtDeviceGetBareTgid(int32_t *pid);

/**
 * Offers `size` bytes of an allocation from aclrtMalloc to other processes, and stores a text for them to import
 * it by. `len`, the room in `key`, is at least 65.
 */
aclError aclrtIpcMemGetExportKey(void *devPtr,
                                 size_t size,
                                 char *key,
                                 size_t len,
                                 uint64_t flags);

/**
 * Adds `num` processes to those that may import a key of this process.
 */
aclError aclrtIpcMemSetImportPid(const char *key, int32_t *pid, size_t num);

/**
 * Maps what another process exports, for the current device to read and write. The exporter must still have the
 * key open.
 */
aclError aclrtIpcMemImportByKey(void **devPtr,
                                const char *key,
                                uint64_t flags);

/**
 * Undoes one import or export. An importer first waits as aclrtUnmapMem does. The exporter closes last, and
 * then frees the memory.
 */
aclError aclrtIpcMemClose(const char *key);

/**
 * Offers a handle from aclrtMallocPhysical to other processes, once, and stores a number for them to import it
 * by. `handleType` must be NONE. The memory lives until every process has freed its handle.
 */
aclError aclrtMemExportToShareableHandle(aclrtDrvMemHandle handle,
                                         enum aclrtMemHandleType handleType,
                                         uint64_t flags,
                                         uint64_t *shareableHandle);

/**
 * As aclrtMemExportToShareableHandle, in the form that `shareType` names.
 */
aclError aclrtMemExportToShareableHandleV2(aclrtDrvMemHandle handle,
                                           uint64_t flags,
                                           enum aclrtMemSharedHandleType shareType,
                                           void *shareableHandle);

/**
 * Adds `pidNum` processes to those that may import a shareable handle of this process.
 */
aclError aclrtMemSetPidToShareableHandle(uint64_t shareableHandle, int32_t *pid, size_t pidNum);

/**
 * As aclrtMemSetPidToShareableHandle, for the form that `shareType` names.
 */
aclError aclrtMemSetPidToShareableHandleV2(void *shareableHandle,
                                           enum aclrtMemSharedHandleType shareType,
                                           int32_t *pid,
                                           size_t pidNum);

/**
 * Stores a handle, for `deviceId` to map, of the physical memory that another process exports. That process
 * must still have the memory.
 */
aclError aclrtMemImportFromShareableHandle(uint64_t shareableHandle,
                                           int32_t deviceId,
                                           aclrtDrvMemHandle *handle);

/**
 * As aclrtMemImportFromShareableHandle, for the form that `shareType` names and the current device. `flags` must
 * be 0.
 */
aclError aclrtMemImportFromShareableHandleV2(void *shareableHandle,
                                             enum aclrtMemSharedHandleType shareType,
                                             uint64_t flags,
                                             aclrtDrvMemHandle *handle);

/**
 * Stores the handle whose mapping starts at `virPtr`. It then needs one more aclrtFreePhysical.
 */
aclError aclrtMemRetainAllocationHandle(void *virPtr, aclrtDrvMemHandle *handle);

/**
 * Stores the properties that a handle was made with. An imported one names the device that it was imported for.
 */
aclError aclrtMemGetAllocationPropertiesFromHandle(aclrtDrvMemHandle handle,
                                                   struct aclrtPhysicalMemProp *prop);

/**
 * Makes a stream in the current context. It is ordered with no other, not even the default stream.
 */
aclError aclrtCreateStream(aclrtStream *stream);

/**
 * As aclrtCreateStream, with a priority from 0 (the most urgent) to 7, and ACL_STREAM_ flags.
 */
aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flag);

/**
 * Waits for the stream's work, ends the attachment of a built-in allocator, and destroys the stream.
 */
aclError aclrtDestroyStream(aclrtStream stream);

/**
 * As aclrtDestroyStream, without waiting. The queued work still runs.
 */
aclError aclrtDestroyStreamForce(aclrtStream stream);

/**
 * Waits for the work queued on the stream, and returns the error of a task that failed. NULL also
 * covers the work that CUDA was given with no stream.
 */
aclError aclrtSynchronizeStream(aclrtStream stream);

/**
 * As aclrtSynchronizeStream, for at most `timeout` milliseconds; -1 is no limit.
 */
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);

/**
 * Stores whether the work that aclrtSynchronizeStream would wait for has ended.
 */
aclError aclrtStreamQuery(aclrtStream stream, enum aclrtStreamStatus *status);

/**
 * With ACL_STOP_ON_FAILURE, a host function that throws makes the stream skip later ones and refuse
 * new work, until a wait has reported it. There is no way back to ACL_CONTINUE_ON_FAILURE.
 */
aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode);

/**
 * Queues `func(args)`, which runs on another thread and holds up the stream until it returns.
 * It must not call this library or CUDA, or wait for work that was queued after it.
 */
aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc func, void *args);

/**
 * Stores a small number that tells the stream from the others.
 */
aclError aclrtStreamGetId(aclrtStream stream, int32_t *streamId);

/**
 * Stores the known flags among those that the stream was made with.
 */
aclError aclrtStreamGetFlags(aclrtStream stream, uint32_t *flags);

/**
 * Stores the priority that the stream was made with, at most 7.
 */
aclError aclrtStreamGetPriority(aclrtStream stream, uint32_t *priority);

/**
 * Stores the least and the most urgent stream priority, 7 and 0. Either output may be NULL.
 */
aclError aclrtDeviceGetStreamPriorityRange(int32_t *least, int32_t *greatest);

/**
 * As aclrtMemset, for `count` 32-bit words in `memSize` bytes. `ptr` is a multiple of 4.
 */
aclError aclrtMemsetD32(void *ptr, size_t memSize, uint32_t value, size_t count);

/**
 * As aclrtMemsetD32, queued on a stream. For host memory it waits until the words are set.
 */
aclError aclrtMemsetD32Async(void *ptr, size_t memSize, uint32_t value, size_t count, aclrtStream stream);

/**
 * Queues a write of the 64-bit word at `devAddr`, a multiple of 8. `flag` must be 0.
 */
aclError aclrtValueWrite(void *devAddr, uint64_t value, uint32_t flag, aclrtStream stream);

/**
 * Holds up the stream until the 64-bit word at `devAddr`, a multiple of 8, compares with `value`
 * as the ACL_STREAM_WAIT_VALUE_ `flag` says.
 */
aclError aclrtValueWait(void *devAddr, uint64_t value, uint32_t flag, aclrtStream stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ACLALLOC_ACL_ACL_RT_H */
