// Allocates through the C++ standard library, in a library that test_stacks_native.py strips or unloads.
#include <aclalloc/pmr.hpp>
#include <vector>

namespace model {
__attribute__((noinline)) void *load() {
    return new std::pmr::vector<char>(1 << 20, aclalloc::host_resource()); // the site
}
} // namespace model

extern "C" __attribute__((visibility("default"))) void *start(void *) { return model::load(); }

/// Each bit of `path` chooses one of two calls, so that each path has a stack of its own.
__attribute__((noinline)) static void descend(unsigned path) {
    volatile unsigned turn = path % 2;
    if (path == 0)
        std::pmr::vector<char>(1, aclalloc::host_resource());
    else if (turn)
        descend(path / 2), turn = 2;
    else
        descend(path / 2), turn = 3;
}

extern "C" __attribute__((visibility("default"))) void *wander(void *goes_on) {
    for (unsigned path = 0; *static_cast<volatile bool *>(goes_on); ++path) descend(path);
    return nullptr;
}
