// PyTorch's allocator of pinned host memory, on the pinned pool.
//
// Private pools stay with PyTorch's own allocator: those of captures, and each HostMemPool.
#ifndef ACLALLOC_TORCH_PINNED_HPP
#define ACLALLOC_TORCH_PINNED_HPP

#include <ATen/core/CachingHostAllocator.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "streams.hpp"

namespace c10::CachingDeviceAllocator {
struct HostSegmentInfo;
}

namespace aclalloc::torch_detail {

/// The interface has grown with each release. As a template, this class compiles only the functions that
/// override one of this PyTorch's, which is also why none is marked `override`.
template <class Interface> class PinnedAllocatorOver final : public Interface {
public:
    /// There is one in a process. It is never destroyed, since tensors are freed during exit.
    static Interface *create(Interface &inner, Streams &streams) {
        return instance_ = new PinnedAllocatorOver(inner, streams);
    }

    // Blocks

    c10::DataPtr allocate(std::size_t size) {
        if (size == 0 || is_for_private_pool()) return inner_.allocate(size);
        const DeviceIndex device = current_device();
        // Idle memory may be unpinned now, unless one of these streams is at work.
        streams_.before_free(device);
        void *address = nullptr;
        const aclError code = aclallocTorchMallocPinned(&address, size, device);
        // Some drivers pin only the memory that they have allocated.
        if (code == ACL_ERROR_RT_FEATURE_NOT_SUPPORT) return inner_.allocate(size);
        TORCH_CHECK_WITH(OutOfMemoryError, code != ACL_ERROR_RT_MEMORY_ALLOCATION, last_error());
        check(code);
        c10::DataPtr block{address, address, release, c10::DeviceType::CPU};
        if constexpr (HAS_HISTORY) {
            if (inner_.is_history_enabled())
                is_in_history_ = true, inner_.record_external_register(address, size);
        }
        return block;
    }

    void copy_data(void *to, const void *from, std::size_t size) const { std::memcpy(to, from, size); }

    bool record_event(void *address, void *context, c10::Stream stream) {
        const cudaStream_t handle = streams_.note(c10::cuda::CUDAStream(stream));
        bool is_ours = false;
        // An empty view may point past its block, and a tensor from a blob has no context.
        for (void *const known : {context, address})
            if (known && !is_ours)
                check(aclallocTorchRecordPinned(known, stream.device_index(), handle, &is_ours));
        return is_ours || inner_.record_event(address, context, stream);
    }

    void empty_cache() {
        inner_.empty_cache();
        check(aclallocTorchEmptyPinnedCache());
    }

    // Statistics

    at::HostStats get_stats() {
        at::HostStats stats = inner_.get_stats();
        std::lock_guard hold(mutex_);
        const aclallocTorchPinnedFigures now = figures(false), &then = at_reset_;
        add(stats.active_requests, now.blocks, then.blocks);
        add(stats.active_bytes, now.blockBytes, then.blockBytes);
        add(stats.allocated_bytes, now.rangeBytes, then.rangeBytes);
        const auto [pinned, unpinned] = add(stats.allocations, now.ranges, then.ranges);
        stats.num_host_alloc += pinned, stats.host_alloc_time.count += pinned;
        stats.num_host_free += unpinned, stats.host_free_time.count += unpinned;
        stats.host_alloc_time.total += as_signed(now.pinningMicroseconds - then.pinningMicroseconds);
        stats.host_free_time.total += as_signed(now.unpinningMicroseconds - then.unpinningMicroseconds);
        return stats;
    }

    void reset_accumulated_stats() {
        inner_.reset_accumulated_stats();
        std::lock_guard hold(mutex_);
        at_reset_ = figures(false);
    }

    void reset_peak_stats() { inner_.reset_peak_stats(), figures(true); }

    // Private pools

    void begin_allocate_to_pool(PoolId pool, std::function<bool(c10::Stream)> filter) {
        inner_.begin_allocate_to_pool(pool, filter);
        std::lock_guard hold(mutex_);
        captures_.emplace_back(pool, std::move(filter));
        has_captures_ = true;
    }

    void end_allocate_to_pool(PoolId pool) {
        inner_.end_allocate_to_pool(pool);
        std::lock_guard hold(mutex_);
        std::erase_if(captures_, [&](const auto &capture) { return capture.first == pool; });
        has_captures_ = !captures_.empty();
    }

    void begin_allocate_current_thread_to_pool(PoolId pool) {
        inner_.begin_allocate_current_thread_to_pool(pool), ++routes_of_thread_;
    }

    void end_allocate_current_thread_to_pool(PoolId pool) {
        inner_.end_allocate_current_thread_to_pool(pool), --routes_of_thread_;
    }

    void create_pool(PoolId pool) { inner_.create_pool(pool); }
    bool retain_pool(PoolId pool) { return inner_.retain_pool(pool); }
    void release_pool(PoolId pool) { inner_.release_pool(pool); }
    int get_pool_use_count(PoolId pool) { return inner_.get_pool_use_count(pool); }
    bool is_host_mem_pool(PoolId pool) { return inner_.is_host_mem_pool(pool); }

    // History, in which each of our blocks is a segment that was registered from outside

    void record_history(bool is_on, caching::CreateContextFn gather, std::size_t most_entries,
                        RecordContext when, bool clears) {
        inner_.record_history(is_on, gather, most_entries, when, clears);
    }

    bool is_history_enabled() const { return inner_.is_history_enabled(); }
    std::vector<c10::CachingDeviceAllocator::HostSegmentInfo> get_segments() { return inner_.get_segments(); }
    std::vector<TraceEntry> get_traces() { return inner_.get_traces(); }
    void record_external_register(void *address, std::size_t size) {
        inner_.record_external_register(address, size);
    }
    void record_external_unregister(void *address) { inner_.record_external_unregister(address); }

private:
    static constexpr bool HAS_HISTORY =
        requires(Interface &inner) { inner.record_external_unregister(nullptr); };

    PinnedAllocatorOver(Interface &inner, Streams &streams) : inner_(inner), streams_(streams) {}

    static void release(void *address) {
        if constexpr (HAS_HISTORY) {
            if (instance_->is_in_history_) instance_->inner_.record_external_unregister(address);
        }
        aclallocTorchFreePinned(address);
    }

    bool is_for_private_pool() {
        if (routes_of_thread_ > 0) return true;
        if (!has_captures_) return false;
        const c10::Stream stream = c10::cuda::getCurrentCUDAStream().unwrap();
        std::lock_guard hold(mutex_);
        return std::ranges::any_of(captures_, [&](const auto &capture) { return capture.second(stream); });
    }

    static aclallocTorchPinnedFigures figures(bool resets_peaks) {
        aclallocTorchPinnedFigures figures{};
        check(aclallocTorchGetPinnedFigures(&figures, resets_peaks));
        return figures;
    }

    static std::int64_t as_signed(std::uint64_t amount) { return static_cast<std::int64_t>(amount); }

    /// Returns what the level has gained and lost since `then`.
    static std::pair<std::int64_t, std::int64_t> add(at::Stat &stat, aclallocTorchLevel now,
                                                     aclallocTorchLevel then) {
        const std::int64_t gained = as_signed(now.gained - then.gained);
        const std::int64_t lost = gained - as_signed(now.current - then.current);
        stat.current += as_signed(now.current), stat.peak += as_signed(now.peak);
        stat.allocated += gained, stat.freed += lost;
        return {gained, lost};
    }

    static inline PinnedAllocatorOver *instance_ = nullptr;
    static inline thread_local int routes_of_thread_ = 0;
    Interface &inner_;
    Streams &streams_;
    std::atomic<bool> has_captures_{false}, is_in_history_{false};

    std::mutex mutex_;
    std::vector<std::pair<PoolId, std::function<bool(c10::Stream)>>> captures_;
    aclallocTorchPinnedFigures at_reset_{};
};

using PinnedAllocator = PinnedAllocatorOver<at::HostAllocator>;

} // namespace aclalloc::torch_detail

#endif
