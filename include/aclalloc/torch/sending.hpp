// Tensors that travel to other processes.
//
// PyTorch keeps a block that it has sent until the receiver lets go of it. So a handle names the block, and
// holds until that is freed, whatever pages lie behind it when the receiver asks.
#ifndef ACLALLOC_TORCH_SENDING_HPP
#define ACLALLOC_TORCH_SENDING_HPP

#include <cstdlib>
#include <string_view>

#include "books.hpp"

namespace aclalloc::torch_detail {

constexpr std::string_view OUR_HANDLE = "aclalloc:";

/// Nothing for a block that is not in the library's memory.
inline std::optional<caching::ShareableHandle> send(Books &books, void *address) {
    const auto block = books.find(address);
    if (!block || block->origin == Origin::ForeignPool) return std::nullopt;
    std::uint64_t token = 0;
    check(aclallocTorchSend(&token, address, block->size, block->device));
    const auto notes = std::make_shared<Notes>(block->notes ? *block->notes : Notes{});
    notes->is_sent = true;
    books.find(address, [&](Block &own) { own.notes = notes; });
    return caching::ShareableHandle{0, std::string(OUR_HANDLE) + std::to_string(token)};
}

/// NULL for a handle of PyTorch's own allocator.
inline std::shared_ptr<void> receive(const std::string &handle) {
    if (handle.compare(0, OUR_HANDLE.size(), OUR_HANDLE) != 0) return nullptr;
    void *address = nullptr;
    const std::uint64_t token = std::strtoull(handle.c_str() + OUR_HANDLE.size(), nullptr, 10);
    check(aclallocTorchReceive(&address, token, current_device()));
    return {address, aclallocTorchCloseReceived};
}

/// Frees the blocks that were dropped while a receiver had them, and that it has let go of since.
inline bool free_what_receivers_dropped() {
    bool has_freed = false;
    for (const auto &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
        has_freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    return has_freed;
}

} // namespace aclalloc::torch_detail

#endif
