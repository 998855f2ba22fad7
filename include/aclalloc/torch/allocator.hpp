// PyTorch's allocator interface. What is not stated here is left to PyTorch's own allocator.
#ifndef ACLALLOC_TORCH_ALLOCATOR_HPP
#define ACLALLOC_TORCH_ALLOCATOR_HPP

#include <c10/util/env.h>
#include <pthread.h>

#include <cstdlib>
#include <cstring>

#include "checkpoints.hpp"

namespace aclalloc::torch_detail {

class Allocator final : public Forwarder {
public:
    static constexpr const char *NAME = "aclalloc";

    /// There is one in a process. It is never destroyed, since tensors are freed during exit.
    static Allocator *create(CUDAAllocator &inner) {
        instance_ = new Allocator(inner);
        keep_nccl_from_registering();
        const auto unlock = [] { instance_->books().lock.unlock(); };
        pthread_atfork([] { instance_->books().lock.lock(); }, unlock, unlock);
        return instance_;
    }

    std::string name() override { return NAME; }
    Streams &streams() { return requests_.streams; }

    void init(int device_count) override {
        inner_.init(device_count);
        if (devices_.exchange(device_count) != 0) return;
        aclallocTorchInit(device_count);
        keep_nccl_from_registering();
        inner_.attachAllocatorTraceTracker(
            [this](const TraceEntry &entry) { accounts().note_inner_entry(entry); });
        for (DeviceIndex device = 0; device < device_count; ++device) {
            accounts().absorb(device);
            if (const double cap = inner_.getMemoryFraction(device); cap < 1) pools().caps.set(device, cap);
        }
    }

    // Blocks

    [[gnu::flatten]] c10::DataPtr allocate(std::size_t size) override {
        if (C10_UNLIKELY(!is_caching_.load(std::memory_order_relaxed))) return inner_.allocate(size);
        const DeviceIndex device = current_device();
        void *const address = size == 0 ? nullptr : requests_.allocate(size, device, current_stream(device));
        return {address, address, release, c10::Device(c10::kCUDA, device)};
    }

    void *raw_alloc(std::size_t size) override {
        return size == 0 ? nullptr : raw_alloc_with_stream(size, current_stream(current_device()));
    }

    [[gnu::flatten]] void *raw_alloc_with_stream(std::size_t size, cudaStream_t stream) override {
        if (C10_UNLIKELY(!is_caching_.load(std::memory_order_relaxed)))
            return inner_.raw_alloc_with_stream(size, stream);
        return size == 0 ? nullptr : requests_.allocate(size, current_device(), stream);
    }

    void raw_delete(void *address) override { release(address); }
    c10::DeleterFnPtr raw_deleter() const override { return release; }

    void enable(bool value) override {
        inner_.enable(value);
        is_caching_ = is_inner_caching();
    }

    using Forwarder::recordStream;
    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override {
        if (!data.get()) return;
        const cudaStream_t handle = requests_.streams.note(stream);
        const auto block = books().find(data.get(), [&](Block &own) {
            own.is_recorded |= own.stream != handle || own.device != stream.device_index();
        });
        if (block && !block->is_placed_by_library()) return record_privately(data, stream);
        // The library takes NULL for the default stream of the current device.
        c10::OptionalDeviceGuard on_its_device;
        if (!handle && stream.device_index() != current_device()) on_its_device.reset_device(stream.device());
        // It may be another runtime's block, or one from before this allocator. Each ignores the other's.
        aclallocTorchRecordStream(data.get(), handle);
        if (!block) inner_.recordStream(data, stream);
    }

    void *getBaseAllocation(void *address, std::size_t *size) override {
        const auto block = books().find(address);
        if (block && block->is_placed_by_library()) return aclallocTorchGetBase(address, size);
        return inner_.getBaseAllocation(address, size);
    }

    caching::ShareableHandle shareIpcHandle(void *address) override {
        const auto ours = send(books(), address);
        return ours ? *ours : inner_.shareIpcHandle(address);
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        const auto ours = receive(handle);
        return ours ? ours : inner_.getIpcDevPtr(std::move(handle));
    }

#if ACLALLOC_TORCH_SINCE(16)
    /// With no answer, as for a plain graph's block, PyTorch makes a lazy copy at once.
    std::optional<c10::AllocationStreamInfo> allocation_stream_info(const void *address) const override {
        const auto block = instance_->books().find(address);
        if (!block || !block->is_placed_by_library()) return inner_.allocation_stream_info(address);
        if (block->pool() != NO_POOL) return std::nullopt;
        return c10::AllocationStreamInfo{requests_.streams.with_handle(block->stream, block->device), 0,
                                         false};
    }
#endif

    // The device

    void emptyCache(PoolId pool) override {
        if (devices_ == 0) return;
        pool == NO_POOL ? empty_all() : empty_pool(pool);
        if (!history().is_watched()) return;
        const Context stack = history().gather(RecordContext::ALL);
        for (DeviceIndex device = 0; device < devices_; ++device)
            accounts().finish_frees(device, false), history().survey(device, stack, nullptr);
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        inner_.setMemoryFraction(fraction, device);
        pools().caps.set(device, fraction);
    }

    std::pair<std::size_t, std::size_t> getMemoryInfo(DeviceIndex device) override {
        // PyTorch's own checks the device, and starts its context.
        auto [free, total] = inner_.getMemoryInfo(device);
        check(aclallocGetMemoryInfo(device, &free, &total));
        return {free, total};
    }

    /// The pool can join its idle memory to new memory, so cuDNN may try a workspace as large as both.
    void cacheInfo(DeviceIndex device, std::size_t *largest) override {
        *largest = std::max(*largest, getMemoryInfo(device).first + idle_bytes(device));
    }

    void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override {
        inner_.enablePeerAccess(device, peer);
        check(aclallocTorchAddPeer(device));
    }

    /// Without peer access, only the call that names both devices can copy mapped memory.
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, std::size_t size,
                            cudaStream_t stream, bool are_peers) override {
        if (are_peers || to_device == from_device)
            return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }

    // Private pools

    void createOrIncrefPool(DeviceIndex device, PoolId pool, std::shared_ptr<CUDAAllocator> source) override {
        // A program may hand in the current allocator, which is this one.
        pools().hold(device, pool, source.get() == this ? nullptr : std::move(source));
    }

    void beginAllocateToPool(DeviceIndex device, PoolId pool, Filter filter) override {
#if !ACLALLOC_TORCH_SINCE(13)
        requests_.finish_private_frees(device);
#endif
        pools().begin(device, pool, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, PoolId pool) override { pools().end(device, pool); }
    void releasePool(DeviceIndex device, PoolId pool) override { pools().release(device, pool); }
    void setUseOnOOM(DeviceIndex device, PoolId pool, bool lends) override {
        pools().set_lending(device, pool, lends);
    }
    void setNoSplit(DeviceIndex device, PoolId pool) override { pools().set_no_split(device, pool); }
    State getCheckpointState(DeviceIndex device, PoolId pool) override {
        return checkpoints_.take(device, pool);
    }

    caching::CheckpointDelta setCheckpointPoolState(DeviceIndex device, State state) override {
        return checkpoints_.restore(device, state);
    }

    bool checkPoolLiveAllocations(DeviceIndex device, PoolId pool,
                                  const std::unordered_set<void *> &live) override {
        return checkpoints_.has_live(device, pool, live);
    }

#if ACLALLOC_TORCH_SINCE(13)
    c10::DataPtr allocateWithAddress(std::size_t size, void *wanted) override {
        if (size == 0) return allocate(0);
        const DeviceIndex device = current_device();
        const Block block{nullptr, size, current_stream(device), device};
        const Route route = pools().route(device, block.stream, true);
        TORCH_CHECK(route.origin != Origin::Library,
                    "aclalloc allocates at a given address only within a MemPool");
        const auto place = [&] { return inner_.allocateWithAddress(size, wanted).release_context(); };
        void *const address = requests_.place_privately(block, route, true, place);
        return {address, address, release, c10::Device(c10::kCUDA, device)};
    }
#endif

    // Insight

    caching::DeviceStats getDeviceStats(DeviceIndex device) override { return accounts().statistics(device); }

    // Before CUDA's start there is nothing to reset, and asking the library would keep the process from
    // forking.
    void resetAccumulatedStats(DeviceIndex device) override {
        if (devices_ > 0) accounts().reset_totals(device);
    }

    void resetPeakStats(DeviceIndex device) override {
        if (devices_ > 0) accounts().reset_peaks(device);
    }

    caching::SnapshotInfo snapshot(PoolId pool, bool with_traces) override {
        return accounts().snapshot(devices_, pool, with_traces);
    }

    void recordHistory(bool is_on, caching::CreateContextFn gather, std::size_t most_entries,
                       RecordContext when, bool clears, const std::vector<std::string> &skipped) override {
        inner_.recordHistory(is_on, gather, most_entries, when, clears, skipped);
        history().configure(devices_, is_on, gather, most_entries, when, clears, skipped);
    }

    void pushCompileContext(std::string &name) override {
        inner_.pushCompileContext(name);
        History::compile_contexts().push_back(name);
    }

    void popCompileContext() override {
        inner_.popCompileContext();
        if (!History::compile_contexts().empty()) History::compile_contexts().pop_back();
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        inner_.attachOutOfMemoryObserver(observer);
        requests_.add_observer(std::move(observer));
    }

    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        history().add_tracker(devices_, std::move(tracker));
    }

#if ACLALLOC_TORCH_SINCE(12)
    Context getContextForPointer(const void *address) override {
        const auto holds = [at = reinterpret_cast<std::size_t>(address)](const Block &block) {
            return block.is_placed_by_library() && at - block.start() < block.rounded_size();
        };
        const std::vector<Block> found = books().select(holds);
        return found.empty() ? inner_.getContextForPointer(address) : found[0].stack();
    }
#endif

#if ACLALLOC_TORCH_SINCE(14)
    void annotateMemory(const void *address, const std::string &text) override {
        const auto block = books().find(address);
        if (!block || !block->is_placed_by_library()) return inner_.annotateMemory(address, text);
        TraceEntry entry =
            history().entry(TraceEntry::ANNOTATE, *block, history().gather(RecordContext::ALLOC));
        entry.user_metadata_ = text;
        history().add(std::move(entry));
    }
#endif

private:
    explicit Allocator(CUDAAllocator &inner)
        : Forwarder(inner), is_caching_(is_inner_caching()), requests_(inner),
          checkpoints_(inner, requests_, release) {}

    [[gnu::flatten]] static void release(void *address) { instance_->requests_.free(address); }

    /// Its registrations would go stale when the pool maps other pages there. PyTorch does the same for its
    /// own expandable segments.
    static void keep_nccl_from_registering() {
        for (const char *name :
             {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"}) {
            const char *const value = std::getenv(name);
            if (!value || !std::strchr("1yYtT", *value) || !*value) continue;
            TORCH_WARN("aclalloc has turned off ", name, ", which does not work with mapped memory");
            setenv(name, "0", 1);
        }
    }

    Accounts &accounts() { return requests_.accounts; }
    Books &books() { return accounts().books; }
    History &history() { return accounts().history; }
    Pools &pools() { return requests_.pools; }

    C10_ALWAYS_INLINE cudaStream_t current_stream(DeviceIndex device) {
        return requests_.streams.note(c10::cuda::getCurrentCUDAStream(device));
    }

    /// A program that turns the cache off, as for a memory checker, wants each block from `cudaMalloc`.
    bool is_inner_caching() const {
        return inner_.isEnabled() && c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") != true;
    }

    /// PyTorch's allocator ignores a pointer that does not have its own deleter.
    void record_privately(const c10::DataPtr &data, c10::cuda::CUDAStream stream) {
        c10::DataPtr disguised{data.get(), data.get(), inner_.raw_deleter(), data.device()};
        const auto disown = c10::make_scope_exit([&] { disguised.release_context(); });
        inner_.recordStream(disguised, stream);
    }

    static std::size_t idle_bytes(DeviceIndex device) {
        aclallocTorchFigures figures{};
        aclallocTorchGetFigures(device, &figures);
        return figures.idle;
    }

    void empty_all() {
        pools().empty_cache(NO_POOL);
        aclallocTorchEmptyCache();
    }

    /// A pool's memory goes back to the driver when the pool ends. The rest of the cache stays.
    void empty_pool(PoolId pool) {
        std::vector<std::size_t> before;
        for (DeviceIndex device = 0; device < devices_; ++device) before.push_back(idle_bytes(device));
        const std::size_t freed = pools().segments().frees;
        pools().empty_cache(pool);
        for (DeviceIndex device = 0; device < devices_ && pools().segments().frees != freed; ++device)
            if (idle_bytes(device) > before[device]) aclallocTorchTrim(device, before[device], false);
    }

    static inline Allocator *instance_ = nullptr;
    std::atomic<int> devices_{0};
    std::atomic<bool> is_caching_;
    Requests requests_;
    Checkpoints checkpoints_;
};

} // namespace aclalloc::torch_detail

#endif
