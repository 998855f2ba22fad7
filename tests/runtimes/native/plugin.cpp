// Allocates through the C++ standard library, in a library that test_stacks_native.py strips or unloads.
#include <aclalloc/pmr.hpp>
#include <vector>

namespace model {
__attribute__((noinline)) void *load() {
    return new std::pmr::vector<char>(1 << 20, aclalloc::host_resource()); // the site
}
} // namespace model

extern "C" __attribute__((visibility("default"))) void *start(void *) { return model::load(); }
