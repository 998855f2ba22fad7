// What C++ programs do with CANN's headers. It is enough that this compiles.
#include <type_traits>

#include "acl/acl.h"
#include "acl/acl_mdl.h"
#include "acl/acl_op.h"
#include "acl/acl_op_compiler.h"

namespace {

enum class Status { ACL_SUCCESS = 7 };

static_assert(::ACL_SUCCESS == 0 && ::ACL_ERROR_NONE == 0 && int(Status::ACL_SUCCESS) == 7);
static_assert(std::is_same_v<decltype(ACL_ERROR_INVALID_PARAM), const aclError>);
static_assert(aclDataType::ACL_FLOAT16 == 1 && aclrtMemcpyKind::ACL_MEMCPY_DEFAULT == 4);
static_assert(aclrtMemSharedHandleType::ACL_MEM_SHARE_HANDLE_TYPE_FABRIC == 2);

// They compare flags with unsigned variables under -Werror, and print them with %u and %lu.
template <typename Type, typename... Given> constexpr bool allAre(Given...) {
    return (std::is_same_v<Type, Given> && ...);
}

static_assert(allAre<unsigned>(ACL_EVENT_SYNC, ACL_EVENT_CAPTURE_STREAM_PROGRESS, ACL_EVENT_TIME_LINE,
                               ACL_EVENT_DEVICE_USE_ONLY, ACL_EVENT_EXTERNAL, ACL_EVENT_IPC));
static_assert(allAre<unsigned>(ACL_STREAM_FAST_LAUNCH, ACL_STREAM_FAST_SYNC, ACL_STREAM_PERSISTENT, ACL_STREAM_HUGE,
                               ACL_STREAM_CPU_SCHEDULE, ACL_STREAM_DEVICE_USE_ONLY));
static_assert(allAre<unsigned>(ACL_STREAM_WAIT_VALUE_GEQ, ACL_STREAM_WAIT_VALUE_EQ, ACL_STREAM_WAIT_VALUE_AND,
                               ACL_STREAM_WAIT_VALUE_NOR, ACL_CONTINUE_ON_FAILURE, ACL_STOP_ON_FAILURE));
static_assert(allAre<unsigned>(ACL_RT_MEM_TYPE_DEV, ACL_RT_MEM_TYPE_DVPP, ACL_RT_MEM_TYPE_RSVD));
static_assert(allAre<unsigned long>(ACL_HOST_REG_MAPPED, ACL_HOST_REG_IOMEMORY, ACL_HOST_REG_READONLY,
                                    ACL_HOST_REG_PINNED));
static_assert(allAre<int>(ACL_MAJOR_VERSION, ACL_PKG_VERSION_MAX_SIZE, ACL_RT_MEM_UCE_INFO_MAX_NUM,
                          ACL_ERROR_RT_PARAM_INVALID));

#if ACL_EVENT_SYNC != 1 || ACL_HOST_REG_MAPPED != 2
#error the preprocessor must be able to read the flags
#endif

} // namespace
