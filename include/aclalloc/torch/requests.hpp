// Serves and frees blocks: from the library, or within a private pool from PyTorch's own allocator.
#ifndef ACLALLOC_TORCH_REQUESTS_HPP
#define ACLALLOC_TORCH_REQUESTS_HPP

#include <c10/util/ThreadLocalDebugInfo.h>

#include "accounts.hpp"
#include "sending.hpp"
#include "streams.hpp"

namespace aclalloc::torch_detail {

/// PyTorch's allocator would tell the profiler the totals of the private pools alone.
template <class Call> auto unprofiled(Call call) {
    std::optional<c10::DebugInfoGuard> hidden;
    if (c10::memoryProfilingEnabled()) hidden.emplace(std::make_shared<c10::ThreadLocalDebugInfo>());
    return call();
}

class Requests {
public:
    explicit Requests(CUDAAllocator &inner) : pools(inner), accounts(inner, pools), inner_(inner) {}

    /// `size` is not 0.
    C10_ALWAYS_INLINE void *allocate(std::size_t size, DeviceIndex device, cudaStream_t stream) {
        if (C10_UNLIKELY(pools.is_any_open() || accounts.pending.any(device) || accounts.is_observed()))
            return allocate_in_full(Block{nullptr, size, stream, device}, ACL_SUCCESS);
        void *address = nullptr;
        if (const aclError refusal = aclallocTorchMalloc(&address, size, device, stream))
            return allocate_in_full(Block{nullptr, size, stream, device}, refusal);
        accounts.books.enter(Block{address, size, stream, device});
        return address;
    }

    C10_ALWAYS_INLINE void free(void *address) {
        if (!address) return;
        const DeviceIndex device = accounts.is_observed() ? -1 : accounts.books.leave_if_plain(address);
        if (C10_UNLIKELY(device < 0)) return free_in_full(address);
        streams.before_free(device);
        aclallocTorchFree(address, 0, device, nullptr);
    }

    /// Has PyTorch's allocator place the block on `route`, by `place`. NULL if it would need a new segment
    /// and may not have one.
    template <class Place>
    void *place_privately(Block block, const Route &route, bool may_grow, Place place) {
        InnerRequest request(route.part, may_grow);
        while (!block.address) try {
                block.address = unprofiled(place);
            } catch (const InnerRequest::NeedsSegment &need) {
                if (!may_grow) return nullptr;
                request.offer(new_segment(block, need.size, route.home), need.size);
            }
        block.origin = route.origin;
        block.notes = std::make_shared<Notes>(Notes{nullptr, route.pool, route.part});
        accounts.note_allocation(block);
        return block.address;
    }

#if !ACLALLOC_TORCH_SINCE(13)
    /// This release takes recorded blocks back only in a request outside all pools, which it never gets from
    /// us. So it is given one, which is called off before it takes any memory.
    void finish_private_frees(DeviceIndex device) {
        struct CallOff : c10::FreeMemoryCallback {
            bool Execute() override {
                if (InnerRequest::current() && InnerRequest::current()->part == NO_POOL)
                    throw InnerRequest::NeedsSegment{0};
                return false;
            }
        };
        if (pools.is_any_open() || !inner_.initialized()) return;
        const caching::DeviceStats stats = inner_.getDeviceStats(device);
        if (stats.active[Tally::ALL].current == stats.allocation[Tally::ALL].current) return;
        if (is_capturing(c10::cuda::getCurrentCUDAStream(device))) return;
        static const c10::RegistererFreeCudaMemoryCallbacksRegistry registered(
            "aclalloc", c10::FreeCudaMemoryCallbacksRegistry(), [] { return std::make_unique<CallOff>(); });
        const c10::DeviceGuard on_device(c10::Device(c10::kCUDA, device));
        InnerRequest request(NO_POOL, false);
        try {
            unprofiled([&] { inner_.raw_delete(inner_.raw_alloc(1)); });
        } catch (const InnerRequest::NeedsSegment &) {
        }
        accounts.absorb(device);
    }
#endif

    void add_observer(caching::OutOfMemoryObserver observer) {
        std::lock_guard hold(mutex_);
        observers_.push_back(std::move(observer));
    }

    Pools pools;
    Accounts accounts;
    Streams streams;

private:
    /// `refusal` is the library's answer, if it has been asked already.
    C10_NOINLINE void *allocate_in_full(Block block, aclError refusal) {
        const auto place = [&] { return inner_.raw_alloc_with_stream(block.size, block.stream); };
        const Route route = refusal ? Route{} : pools.route(block.device, block.stream);
        const auto ask = [&] {
            const auto [id0, id1] = route.pool;
            if (route.pool == NO_POOL)
                return aclallocTorchMalloc(&block.address, block.size, block.device, block.stream);
            return aclallocTorchMallocInGraph(&block.address, block.size, block.device, block.stream, id0,
                                              id1);
        };
        if (route.origin != Origin::Library) return place_privately(block, route, true, place);
        if (!refusal) accounts.finish_frees(block.device, true), refusal = ask();
        const std::optional<std::string> shortage = overcome(refusal, ask);

        Context stack = accounts.history.gather(RecordContext::STATE);
        if (stack || route.pool != NO_POOL)
            block.notes = std::make_shared<Notes>(Notes{std::move(stack), route.pool});
        if (!shortage) return accounts.note_allocation(block), block.address;
        // A borrowed block would escape its graph's pool, or its tag.
        void *borrowed = nullptr;
        if (route.pool == NO_POOL && aclallocGetScopeNumber(nullptr) == 0)
            pools.offer_lenders(block.device, [&](const Route &lender) {
                return (borrowed = place_privately(block, lender, false, place)) != nullptr;
            });
        if (!borrowed) fail(block, *shortage);
        return borrowed;
    }

    void *new_segment(Block block, std::size_t size, PoolId home) {
        void *segment = nullptr;
        const auto ask = [&] {
            return aclallocTorchMallocSegment(&segment, size, block.device, block.stream, home.first,
                                              home.second);
        };
        if (const std::optional<std::string> shortage = overcome(ask(), ask)) {
            block.notes = std::make_shared<Notes>(Notes{accounts.history.gather(RecordContext::STATE)});
            fail(block, *shortage);
        }
        return segment;
    }

    /// Asks again once what PyTorch no longer needs is freed. Returns why memory is still lacking, if it is.
    template <class Ask> std::optional<std::string> overcome(aclError answer, Ask ask) {
        if (answer == ACL_ERROR_RT_MEMORY_ALLOCATION && free_what_receivers_dropped()) answer = ask();
        if (answer != ACL_ERROR_RT_MEMORY_ALLOCATION) return check(answer), std::nullopt;
        std::string shortage = last_error();
        if (!release_ended_pools()) return shortage;
        return overcome(ask(), ask);
    }

    bool release_ended_pools() try {
        const auto reserved = [&] {
            return inner_.getDeviceStats(current_device()).reserved_bytes[Tally::ALL].current;
        };
        const std::int64_t before = reserved();
        if (before > 0 && !pools.is_any_capturing()) pools.empty_cache(NO_POOL);
        return reserved() < before;
    } catch (const c10::Error &) {
        // Some releases refuse while any pool is in use.
        return false;
    }

    [[noreturn]] void fail(const Block &request, const std::string &shortage) {
        std::size_t free = 0, total = 0;
        aclallocGetMemoryInfo(request.device, &free, &total);
        accounts.note_failure(request, free);
        std::unique_lock hold(mutex_);
        const auto observers = observers_;
        hold.unlock();
        const auto allowed =
            static_cast<std::size_t>(inner_.getMemoryFraction(request.device) * static_cast<double>(total));
        for (const auto &observer : observers)
            observer(request.device, request.rounded_size(), allowed, free);
        // Programs that shrink their batches look for PyTorch's first words.
        using c10::CachingAllocator::format_size;
        const std::string size = request.size >> 60 ? "more than 1EB memory" : format_size(request.size);
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. Tried to allocate ", size, ". GPU ", +request.device,
                                 " has a total capacity of ", format_size(total), ". ", shortage));
    }

    C10_NOINLINE void free_in_full(void *address) {
        const auto give_back = [&](const Block &block) {
            if (block.notes && block.notes->is_sent) aclallocTorchWithdraw(address);
            if (!block.is_placed_by_library()) return unprofiled([&] { inner_.raw_delete(address); });
            streams.before_free(block.device);
            if (block.origin != Origin::Checkpointed || !pools.keep(block))
                aclallocTorchFree(address, 0, block.device, nullptr);
        };
        if (!accounts.note_free(address, give_back)) inner_.raw_delete(address);
    }

    CUDAAllocator &inner_;
    std::mutex mutex_;
    std::vector<caching::OutOfMemoryObserver> observers_;
};

} // namespace aclalloc::torch_detail

#endif
