// Puts LibTorch's CUDA tensors on the pool. It needs PyTorch 2.11 or later, and -laclalloc.
//
//     aclalloc::install_for_torch();
#ifndef ACLALLOC_TORCH_HPP
#define ACLALLOC_TORCH_HPP

#include "torch/allocator.hpp"
#include "torch/pinned.hpp"

namespace aclalloc {

/// Makes PyTorch take its GPU memory from the pool, and its pinned memory from the pinned pool. It does not
/// start CUDA, and a second call does nothing.
///
/// Call it while no other thread uses PyTorch, and no graph is being captured. Earlier tensors stay valid
/// where they are. Throws `c10::Error` unless PyTorch has its usual allocator.
inline void install_for_torch() {
    using namespace torch_detail;
    CUDAAllocator &inner = *caching::get();
    if (inner.name() == Allocator::NAME) return;
    TORCH_CHECK(inner.name() == "native", "PyTorch's allocator is ", inner.name(),
                ", and not its native one");
    Allocator *const allocator = Allocator::create(inner);
    if (inner.initialized()) {
        inner.emptyCache();
        allocator->init(c10::cuda::device_count());
    }
    caching::allocator.store(allocator);
    // torch.accelerator looks here.
    c10::SetAllocator(c10::kCUDA, allocator, 1);
    if (at::HostAllocator *const of_host = at::getHostAllocator(c10::kCUDA))
        at::setHostAllocator(c10::kCUDA, PinnedAllocator::create(*of_host, allocator->streams()), 1);
}

} // namespace aclalloc

#endif
