// Tests of the std::pmr resource and the tag scope, on the back end that ACLALLOC_CONFIG names.
#include <aclalloc/pmr.hpp>
#include <aclalloc/tag_scope.hpp>

#include <string_view>
#include <thread>
#include <vector>

#include "require.hpp"

using namespace aclalloc;

namespace {

std::uint64_t live_bytes(const char *tag = nullptr) {
    std::uint64_t bytes = 0;
    check(aclallocGetStat(ACLALLOC_DEVICE_CPU, tag, "live_bytes", &bytes));
    return bytes;
}

template <class Exception, class Call> bool throws(Call call, const char *cause) {
    try {
        static_cast<void>(call());
    } catch (const Exception &error) {
        return std::strstr(error.what(), cause);
    }
    return false;
}

std::uint32_t scope() { return aclallocGetScopeNumber(nullptr); }

void every_size_and_alignment_gives_a_block_of_its_own() {
    struct Piece {
        char *start;
        std::size_t size, alignment;
    };
    std::vector<Piece> pieces;
    for (std::size_t alignment = 1; alignment <= 4 << 20; alignment *= 2)
        for (std::size_t size : {0u, 1u, 512u, 5000u}) {
            auto *start = static_cast<char *>(host_resource()->allocate(size, alignment));
            REQUIRE(start && reinterpret_cast<std::uintptr_t>(start) % alignment == 0);
            for (const Piece &other : pieces) REQUIRE(other.start != start);
            std::memset(start, static_cast<char>(pieces.size()), size);
            pieces.push_back({start, size, alignment});
        }
    for (std::size_t at = 0; at < pieces.size(); ++at) {
        const auto [start, size, alignment] = pieces[at];
        REQUIRE(std::string_view(start, size) == std::string(size, static_cast<char>(at)));
        host_resource()->deallocate(start, size, alignment);
    }
}

void a_failure_is_bad_alloc_and_changes_nothing() {
    std::pmr::vector<char> bytes(100, 'x', host_resource());
    check(aclallocConfigure("limit=8MiB"));
    REQUIRE(throws<std::bad_alloc>([&] { bytes.resize(9 << 20); }, "the limit is"));
    check(aclallocConfigure("limit=none"));
    // Past the compiler, which refuses such constants.
    volatile std::size_t nearly_all = SIZE_MAX - 100, odd = 48;
    for (std::size_t alignment : {8u, 4096u})
        REQUIRE(throws<BadAlloc>([&] { return host_resource()->allocate(nearly_all, alignment); }, "aclalloc"));
    REQUIRE(throws<std::invalid_argument>([&] { return host_resource()->allocate(1, odd); }, "power of two"));
    REQUIRE(bytes == std::pmr::vector<char>(100, 'x') && live_bytes() == 100);
}

void all_are_equal_so_containers_hand_their_memory_on() {
    HostResource own;
    REQUIRE(own == *host_resource() && own != *std::pmr::new_delete_resource());
    std::pmr::vector<int> from(1000, 7, &own), to(host_resource());
    const int *memory = from.data();
    to = std::move(from);
    REQUIRE(to.data() == memory);
    std::thread([gone = std::move(to)] {}).join();
}

void scopes_nest_end_in_an_exception_and_stay_on_their_thread() {
    static_assert(!std::is_move_constructible_v<TagScope>);
    std::pmr::vector<char> outer_bytes(host_resource()), inner_bytes(host_resource());
    {
        TagScope outer("outer");
        const std::uint32_t of_outer = scope();
        try {
            TagScope inner(std::string("inner"));
            inner_bytes.resize(200);
            throw 0;
        } catch (int) {
            outer_bytes.resize(100);
        }
        std::thread([] { REQUIRE(scope() == 0); }).join();
        for (const std::string &bad : {std::string(), std::string(256, 'x'), std::string("a\0b", 3)})
            REQUIRE(throws<Error>([&] { TagScope refused(bad); }, "tag's name"));
        REQUIRE(throws<Error>([] { TagScope refused(static_cast<const char *>(nullptr)); }, "NULL"));
        REQUIRE(scope() == of_outer);
    }
    REQUIRE(scope() == 0 && live_bytes("outer") == 100 && live_bytes("inner") == 200);
}

/// Constructed before the resource, and so destroyed after it would be.
std::unique_ptr<std::pmr::string> outlasts_main;

} // namespace

int main() {
    check(aclallocSetLogLevel(ACLALLOC_LOG_OFF));
    RUN(every_size_and_alignment_gives_a_block_of_its_own);
    RUN(a_failure_is_bad_alloc_and_changes_nothing);
    RUN(all_are_equal_so_containers_hand_their_memory_on);
    RUN(scopes_nest_end_in_an_exception_and_stay_on_their_thread);
    std::pmr::set_default_resource(host_resource());
    outlasts_main = std::make_unique<std::pmr::string>(1000, 'x');
    REQUIRE(live_bytes() > 1000);
}
