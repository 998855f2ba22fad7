// A tag for what this thread allocates, through any interface, until the end of a scope:
//
//     aclalloc::TagScope scope("decoder");
//
// ModelScope does the same for a model, which it also keeps awake.
#ifndef ACLALLOC_ACLALLOC_TAG_SCOPE_HPP
#define ACLALLOC_ACLALLOC_TAG_SCOPE_HPP

#include <string>

#include "error.hpp"

namespace aclalloc {

/// Scopes nest, and the innermost wins, also over a stream's tag. A block keeps its tag until it is freed.
///
/// A scope belongs to its thread, so it cannot be moved, and a coroutine must not suspend inside one.
class TagScope {
public:
    /// The tag is made if it is new. Throws Error for a name that is empty, too long or not UTF-8.
    explicit TagScope(const char *name) { check(aclallocPushTag(name)); }

    explicit TagScope(const std::string &name) : TagScope(without_nul(name)) {}

    TagScope(const TagScope &) = delete;
    TagScope &operator=(const TagScope &) = delete;

    ~TagScope() { aclallocPopTag(); }

private:
    static const char *without_nul(const std::string &name) {
        if (name.find('\0') != std::string::npos) throw Error(ACL_ERROR_INVALID_PARAM, "a tag's name holds a NUL");
        return name.c_str();
    }
};

/// `aclallocEnterModel` and `aclallocLeaveModel`. It belongs to its thread, like a TagScope.
class ModelScope {
public:
    /// Throws Error if the model cannot wake, or its turn does not come in time.
    explicit ModelScope(const char *name, uint32_t flags = ACLALLOC_MODEL_ACTIVE,
                        int64_t timeout_ms = ACLALLOC_NO_TIMEOUT) {
        check(aclallocEnterModel(name, flags, timeout_ms));
    }

    ModelScope(const ModelScope &) = delete;
    ModelScope &operator=(const ModelScope &) = delete;

    ~ModelScope() { aclallocPopScope(); }
};

} // namespace aclalloc

#endif
