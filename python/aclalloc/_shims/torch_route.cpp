// Sends the allocations that one thread makes under one tag to a pool of PyTorch's allocator.
// PyTorch asks a std::function about each allocation, so this is C++. It needs none of its headers.
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <utility>

namespace {

using PoolId = std::pair<unsigned long long, unsigned long long>;
using Filter = std::function<bool(void *stream)>;

struct Functions {
  void *allocator;
  void (*begin_allocate_to_pool)(void *allocator, std::int8_t device, PoolId pool, Filter filter);
  int (*get_scope)(std::uint32_t *tag, int device, void *stream);
  int (*stream_is_capturing)(void *stream, int *status);
};

bool is_capturing(const Functions &functions, void *stream) {
  int status = 0;
  // The default stream cannot be captured, and asking about it during a capture is an error.
  return stream != nullptr && (functions.stream_is_capturing(stream, &status) != 0 || status != 0);
}

}  // namespace

// False if PyTorch refused.
extern "C" bool aclalloc_route(const Functions *given, int device, unsigned long long id0,
                               unsigned long long id1, std::uint32_t tag, bool spares_captures) try {
  auto filter = [functions = *given, thread = std::this_thread::get_id(), tag, device,
                 spares_captures](void *stream) {
    if (std::this_thread::get_id() != thread) return false;
    std::uint32_t in_scope = 0;
    if (functions.get_scope(&in_scope, device, stream) != 0) return false;
    return tag == in_scope && !(spares_captures && is_capturing(functions, stream));
  };
  given->begin_allocate_to_pool(given->allocator, static_cast<std::int8_t>(device), {id0, id1}, filter);
  return true;
} catch (const std::exception &) {
  return false;
}
