// Private pools: those of graphs, of MemPool objects and of Inductor's graph trees.
//
// PyTorch's own allocator knows each of them, and so keeps its rules. A *plain* one has only ever served
// captures: the library places its blocks, which is tighter. All others are placed by PyTorch's allocator.
// A segment has one tag, so there each tag gets a further pool, a *part*, that the program does not see.
#ifndef ACLALLOC_TORCH_POOLS_HPP
#define ACLALLOC_TORCH_POOLS_HPP

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "segments.hpp"

namespace aclalloc::torch_detail {

/// Where a request belongs.
struct Route {
    Origin origin = Origin::Library;
    PoolId pool = NO_POOL, part = NO_POOL;
    /// The graph pool whose memory new segments share. That is the pool itself if it was once plain.
    PoolId home = NO_POOL;
};

class Pools {
public:
    explicit Pools(CUDAAllocator &inner) : inner_(inner), segments_(std::make_shared<OwnSegments>(inner)) {}

    /// The name by which the program knows the pool that a part belongs to.
    static PoolId whole_of(PoolId part) {
        return part.first & IS_PART ? PoolId{part.first % FIRST_PART, part.second} : part;
    }

    bool is_any_open() const { return is_any_open_.load(std::memory_order_relaxed); }
    OwnSegments &segments() { return *segments_; }

    bool is_any_capturing() {
        std::lock_guard hold(mutex_);
        return std::any_of(scopes_.begin(), scopes_.end(),
                           [](const Scope &scope) { return scope.is_capture; });
    }

    void hold(DeviceIndex device, PoolId id, std::shared_ptr<CUDAAllocator> source) {
        std::lock_guard hold(mutex_);
        add_user(device, id, std::move(source)).is_plain = false;
    }

    void begin(DeviceIndex device, PoolId id, Filter filter) {
        std::lock_guard hold(mutex_);
        // A graph's filter matches no stream before its capture starts, unless that only resumes after a
        // branch.
        const cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device);
        const Pool *const known = find(device, id);
        const bool is_capture =
            !filter(stream) || (known && known->is_plain && known->captures > 0 && is_capturing(stream));
        Pool &pool = add_user(device, id, nullptr);
        open(pool);
        if (is_capture) aclallocTorchBeginCapture(device, id.first, id.second, nullptr), ++pool.captures;
        scopes_.push_back({&pool, std::move(filter), is_capture, std::this_thread::get_id()});
        is_any_open_ = true;
    }

    void end(DeviceIndex device, PoolId id) {
        std::lock_guard hold(mutex_);
        auto chosen = scopes_.end();
        for (auto scope = scopes_.begin(); scope != scopes_.end(); ++scope)
            if (scope->pool == find(device, id) &&
                (chosen == scopes_.end() || scope->thread == std::this_thread::get_id()))
                chosen = scope;
        if (chosen == scopes_.end()) return inner_.endAllocateToPool(device, id);
        end(chosen);
    }

    void release(DeviceIndex device, PoolId id) {
        std::lock_guard hold(mutex_);
        Pool *const pool = find(device, id);
        if (pool && --pool->users == 0) dissolve(*pool);
        inner_.releasePool(device, id);
    }

    /// Releases the segments of pools that have ended: those of `id`, or else all.
    void empty_cache(PoolId id) {
        std::vector<PoolId> parts;
        {
            std::lock_guard hold(mutex_);
            const auto stays = [&](PoolId part) { return id != NO_POOL && whole_of(part) != id; };
            const auto gone = std::partition(ended_parts_.begin(), ended_parts_.end(), stays);
            if (id != NO_POOL) parts.assign(gone, ended_parts_.end());
            ended_parts_.erase(gone, ended_parts_.end());
        }
        inner_.emptyCache(id);
        for (const PoolId &part : parts) inner_.emptyCache(part);
    }

    void set_lending(DeviceIndex device, PoolId id, bool lends) {
        std::lock_guard hold(mutex_);
        inner_.setUseOnOOM(device, id, lends);
        if (Pool *const pool = find(device, id)) pool->lends = lends;
    }

    void set_no_split(DeviceIndex device, PoolId id) {
        std::lock_guard hold(mutex_);
        for (const PoolId &part : parts_of(device, id)) inner_.setNoSplit(device, part);
        if (Pool *const pool = find(device, id)) pool->splits = false;
    }

    /// The newest scope that wants the request decides. With `is_exact`, the request names an address.
    Route route(DeviceIndex device, cudaStream_t stream, bool is_exact = false) {
        if (!is_any_open()) return {};
        std::lock_guard hold(mutex_);
        for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
            Pool &pool = *scope->pool;
            if (pool.device != device || !scope->filter(stream)) continue;
            pool.is_plain = pool.is_plain && !is_exact && scope->is_capture && is_capturing(stream);
            if (pool.is_plain) return pool.home = pool.id, Route{Origin::Library, pool.id};
            // It fails for a tag that is asleep, whose part's idle blocks PyTorch's allocator would hand out.
            std::uint32_t tag = 0;
            if (pool.origin == Origin::PrivatePool) check(aclallocTorchGetScope(&tag, device, stream));
            return {pool.origin, pool.id, tag ? part_for(pool, tag) : pool.id, pool.home};
        }
        return {};
    }

    /// Calls `borrow` with the route to each pool that lends its idle blocks, until that returns true.
    template <class Borrow> void offer_lenders(DeviceIndex device, Borrow borrow) {
        std::vector<PoolId> lenders;
        std::unique_lock hold(mutex_);
        for (const auto &entry : pools_)
            if (entry.second.lends && entry.second.device == device) lenders.push_back(entry.second.id);
        for (const PoolId &id : lenders) {
            if (!find(device, id)) continue;
            Pool &pool = add_user(device, id, nullptr);
            open(pool);
            const auto end_loan =
                c10::make_scope_exit([&] { hold.lock(), close(pool), release(device, id); });
            hold.unlock();
            if (borrow(Route{pool.origin, id, id})) return;
        }
    }

    /// The pool itself comes first.
    std::vector<PoolId> parts_of(DeviceIndex device, PoolId id) {
        std::lock_guard hold(mutex_);
        std::vector<PoolId> parts{id};
        if (const Pool *const pool = find(device, id))
            for (const auto &entry : pool->parts) parts.push_back(entry.second);
        return parts;
    }

    /// Hands the pool over to PyTorch's allocator, which alone can put a block back where it was.
    void stop_placing(DeviceIndex device, PoolId id) {
        std::lock_guard hold(mutex_);
        if (Pool *const pool = find(device, id)) pool->is_plain = false;
    }

    /// Keeps a checkpointed block that was freed. False if its pool has ended, and nothing can revive it.
    bool keep(const Block &block) {
        std::lock_guard hold(mutex_);
        Pool *const pool = find(block.device, block.pool());
        if (pool && pool->kept.emplace(block.address, block.size).second)
            kept_bytes_[block.device] += block.size;
        return pool != nullptr;
    }

    void revive(const Block &block) {
        std::lock_guard hold(mutex_);
        Pool *const pool = find(block.device, block.pool());
        TORCH_CHECK(pool && pool->kept.erase(block.address), "the checkpoint is of a pool that has ended");
        kept_bytes_[block.device] -= block.size;
    }

    std::size_t kept_bytes(DeviceIndex device) const { return kept_bytes_[device]; }

    Caps caps;

private:
    static constexpr c10::CaptureId_t FIRST_PART = 1ULL << 32, IS_PART = 1ULL << 62;

    struct Pool {
        DeviceIndex device;
        PoolId id;
        Origin origin;
        /// As PyTorch's allocator counts them.
        int users;
        int open_scopes = 0, captures = 0;
        bool is_plain = false, lends = false, splits = true;
        PoolId home = NO_POOL;
        std::map<std::uint32_t, PoolId> parts = {};
        /// The checkpointed blocks that are not live, with their sizes.
        std::map<void *, std::size_t> kept = {};
    };

    struct Scope {
        Pool *pool;
        Filter filter;
        bool is_capture;
        std::thread::id thread;
    };

    Pool *find(DeviceIndex device, PoolId id) {
        const auto found = pools_.find({device, id});
        return found == pools_.end() ? nullptr : &found->second;
    }

    Pool &add_user(DeviceIndex device, PoolId id, std::shared_ptr<CUDAAllocator> source) {
        if (Pool *const pool = find(device, id)) {
            inner_.createOrIncrefPool(device, id, std::move(source));
            return ++pool->users, *pool;
        }
        Pool pool{device, id, Origin::PrivatePool, 1};
        if (const std::optional<int> users = inner_users(device, id)) {
            // It has ended but is not gone, or it is older than this allocator.
            pool.users += *users, pool.is_plain = *users == 0;
            if (*users > 0) pool.origin = Origin::ForeignPool;
        } else if (source) {
            pool.origin = Origin::ForeignPool,
            source = std::make_shared<ForeignSegments>(std::move(source), caps);
        } else {
            pool.is_plain = true, source = segments_;
        }
        inner_.createOrIncrefPool(device, id, std::move(source));
        return pools_.emplace(std::pair(device, id), std::move(pool)).first->second;
    }

    std::optional<int> inner_users(DeviceIndex device, PoolId id) try {
        return inner_.getPoolUseCount(device, id);
    } catch (const c10::Error &) {
        return std::nullopt;
    }

    PoolId part_for(Pool &pool, std::uint32_t tag) {
        if (const auto known = pool.parts.find(tag); known != pool.parts.end()) return known->second;
        const PoolId part{pool.id.first % FIRST_PART + ++parts_made_ * FIRST_PART + IS_PART, pool.id.second};
        inner_.createOrIncrefPool(pool.device, part, segments_);
        if (!pool.splits) inner_.setNoSplit(pool.device, part);
        open(pool.device, part);
        return pool.parts[tag] = part;
    }

    /// While it is open, PyTorch's allocator takes the requests that name the part.
    void open(DeviceIndex device, PoolId part) {
        inner_.beginAllocateToPool(device, part, [part](cudaStream_t) {
            return InnerRequest::current() && InnerRequest::current()->part == part;
        });
        inner_.releasePool(device, part);
    }

    void open(Pool &pool) {
        if (pool.open_scopes++ == 0)
            for (const PoolId &part : parts_of(pool.device, pool.id)) open(pool.device, part);
    }

    void close(Pool &pool) {
        if (--pool.open_scopes == 0)
            for (const PoolId &part : parts_of(pool.device, pool.id))
                inner_.endAllocateToPool(pool.device, part);
    }

    std::vector<Scope>::iterator end(std::vector<Scope>::iterator scope) {
        Pool &pool = *scope->pool;
        if (scope->is_capture) aclallocTorchEndCapture(pool.device, pool.id.first, pool.id.second);
        scope = scopes_.erase(scope);
        is_any_open_ = !scopes_.empty();
        close(pool);
        return scope;
    }

    void dissolve(Pool &pool) {
        // A capture that has failed may never have said so.
        for (auto scope = scopes_.begin(); scope != scopes_.end();)
            scope = scope->pool == &pool ? end(scope) : scope + 1;
        for (const auto &[address, size] : pool.kept)
            aclallocTorchFree(address, 0, pool.device, nullptr), kept_bytes_[pool.device] -= size;
        for (const auto &entry : pool.parts)
            inner_.releasePool(pool.device, entry.second), ended_parts_.push_back(entry.second);
        while (pool.captures-- > 0) aclallocTorchEndGraphPool(pool.device, pool.id.first, pool.id.second);
        pools_.erase({pool.device, pool.id});
    }

    CUDAAllocator &inner_;
    const std::shared_ptr<OwnSegments> segments_;
    std::atomic<bool> is_any_open_{false};
    std::array<std::atomic<std::size_t>, MOST_DEVICES> kept_bytes_{};

    /// It is taken before the lock of PyTorch's allocator, and never held while that gathers a stack.
    std::recursive_mutex mutex_;
    std::map<std::pair<DeviceIndex, PoolId>, Pool> pools_;
    std::vector<Scope> scopes_;
    std::vector<PoolId> ended_parts_;
    c10::CaptureId_t parts_made_ = 0;
};

} // namespace aclalloc::torch_detail

#endif
