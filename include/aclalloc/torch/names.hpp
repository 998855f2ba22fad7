// The names that these headers share.
#ifndef ACLALLOC_TORCH_NAMES_HPP
#define ACLALLOC_TORCH_NAMES_HPP

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "library.h"

#define ACLALLOC_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))
#if !ACLALLOC_TORCH_SINCE(11)
#error "aclalloc/torch.hpp needs PyTorch 2.11 or later"
#endif

namespace aclalloc::torch_detail {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using caching::CUDAAllocator;
using caching::RecordContext;
using caching::TraceEntry;
using Context = std::shared_ptr<c10::GatheredContext>;
using PoolId = c10::MempoolId_t;

constexpr PoolId NO_POOL{0, 0};
constexpr std::size_t MOST_DEVICES = C10_COMPILE_TIME_MAX_GPUS;

/// What only some blocks have.
struct Notes {
    Context stack;
    PoolId pool = NO_POOL;
    /// The pool of PyTorch's allocator that it lies in, which the program may not know by that name.
    PoolId part = NO_POOL;
    /// Whether other processes have a handle of it.
    bool is_sent = false;
};

/// Who has placed a block.
enum class Origin : std::uint8_t {
    Library,
    /// The library too, but a checkpoint may revive it, so the library does not get it back yet.
    Checkpointed,
    /// PyTorch's allocator, in a segment from the library.
    PrivatePool,
    /// PyTorch's allocator, in another allocator's memory.
    ForeignPool,
};

struct Block {
    void *address;
    /// As requested.
    std::size_t size;
    cudaStream_t stream;
    DeviceIndex device;
    Origin origin = Origin::Library;
    /// Whether another stream has used it.
    bool is_recorded = false;
    std::shared_ptr<const Notes> notes = nullptr;

    bool is_placed_by_library() const { return origin <= Origin::Checkpointed; }
    bool is_small() const { return size <= (1 << 20); }
    std::size_t rounded_size() const { return (size + 511) & ~std::size_t{511}; }
    std::size_t start() const { return reinterpret_cast<std::size_t>(address); }
    PoolId pool() const { return notes ? notes->pool : NO_POOL; }
    Context stack() const { return notes ? notes->stack : nullptr; }
};

inline std::string last_error() {
    const char *sentence = aclallocTakeLastError(nullptr);
    return std::string("aclalloc: ") + (sentence ? sentence : "the call has failed");
}

inline void check(aclError code) { TORCH_CHECK(code == ACL_SUCCESS, last_error()); }

inline bool is_capturing(cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    // The default stream cannot be captured, and asking about it during a capture can be an error.
    if (stream) C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
    return status != cudaStreamCaptureStatusNone;
}

inline DeviceIndex current_device() {
    DeviceIndex device = 0;
    if (const cudaError_t failure = c10::cuda::GetDevice(&device)) C10_CUDA_CHECK(failure);
    return device;
}

} // namespace aclalloc::torch_detail

#endif
