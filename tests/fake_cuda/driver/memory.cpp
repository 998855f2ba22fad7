#include "memory.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

#include "call.hpp"
#include "ledger.hpp"
#include "stream.hpp"

namespace fake {

std::map<CUdeviceptr, MappingPtr> &mappings = immortal<std::map<CUdeviceptr, MappingPtr>>();

namespace {

auto &claims = immortal<std::map<CUdeviceptr, Range>>();

// The addresses of the latest frees stay claimed, so that a use after free is reported by name.
// An allocation of the same size takes them again at once, as on a real driver.
constexpr size_t maxRetiredClaims = 64;
auto &retiredClaims = immortal<std::list<Range>>();

// The entry with the greatest key at or below `address`.
template <class Table> auto *entryBelow(Table &table, CUdeviceptr address) {
    auto above = table.upper_bound(address);
    return above == table.begin() ? nullptr : &std::prev(above)->second;
}

uint64_t &ledgerCount(Mapping::Origin origin) {
    switch (origin) {
    case Mapping::Origin::Vmm:
    case Mapping::Origin::Ipc: return ledger.mappings;
    case Mapping::Origin::Alloc:
    case Mapping::Origin::AllocAsync: return ledger.allocations;
    default: return ledger.hostAllocations;
    }
}

bool mayAccess(const Accessor &accessor, const Mapping &mapping) {
    CUdevice device = accessor.context.device;
    CUdevice owner = mapping.physical->owner;
    if (mapping.origin != Mapping::Origin::Vmm) {
        bool isPeer = mapping.origin == Mapping::Origin::Alloc && accessor.context.peers[owner];
        isPeer |= mapping.origin == Mapping::Origin::Ipc && mapping.context->device == device;
        return owner == hostOwner || owner == device || isPeer || accessor.isCopy;
    }
    int rights = mapping.deviceRights[device];
    if (accessor.isCopy)
        rights |= owner == hostOwner ? mapping.hostRights : mapping.deviceRights[owner];
    return accessor.use == Use::Write ? rights == CU_MEM_ACCESS_FLAGS_PROT_READWRITE : rights != 0;
}

[[noreturn]] void fault(const Accessor &accessor, const Rule &rule, CUdeviceptr address,
                        const char *why) {
    breakContext(accessor.context, CUDA_ERROR_ILLEGAL_ADDRESS);
    violate(rule, CUDA_ERROR_ILLEGAL_ADDRESS, "device %d %s %#llx, which %s",
            accessor.context.device, accessor.use == Use::Write ? "writes" : "reads", address, why);
}

Span spanFrom(const MappingPtr &mapping, CUdeviceptr address, size_t wanted) {
    size_t size = std::min<size_t>(wanted, mapping->end() - address);
    return {mapping, address, size, mapping->physical->bytes(address - mapping->address, size)};
}

void retireAddresses(CUdeviceptr address) {
    retiredClaims.push_front(*claimAt(address));
    if (retiredClaims.size() <= maxRetiredClaims) return;
    releaseAddresses(retiredClaims.back().address);
    retiredClaims.pop_back();
}

} // namespace

size_t hostPageSize() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

MappingPtr mappingAt(CUdeviceptr address) {
    MappingPtr *below = entryBelow(mappings, address);
    return below && address < (*below)->end() ? *below : nullptr;
}

bool overlapsMapping(CUdeviceptr address, size_t size) {
    MappingPtr *last = entryBelow(mappings, address + size - 1);
    return last && (*last)->end() > address;
}

MappingPtr addMapping(Mapping::Origin origin, CUdeviceptr address,
                      std::shared_ptr<Physical> physical, Context *context) {
    auto mapping = std::make_shared<Mapping>();
    mapping->origin = origin;
    mapping->address = address;
    mapping->physical = std::move(physical);
    mapping->context = context;
    ++ledgerCount(origin);
    if (origin == Mapping::Origin::HostRegister) ledger.registeredBytes += mapping->size();
    return mappings[address] = mapping;
}

void removeMapping(const Mapping &mapping) {
    --ledgerCount(mapping.origin);
    if (mapping.origin == Mapping::Origin::HostRegister) ledger.registeredBytes -= mapping.size();
    if (mapping.origin == Mapping::Origin::HostAlloc) {
        munmap(pointerTo(mapping.address), mapping.size());
        ledger.hostBytes -= mapping.size();
    }
    if (mapping.origin != Mapping::Origin::Vmm && !mapping.isOnHost())
        retireAddresses(mapping.address);
    mappings.erase(CUdeviceptr(mapping.address));
}

void requireIdle(const Mapping &mapping) {
    for (const auto &[stream, use] : mapping.lastUses) {
        if (use->observedAt != 0) continue;
        breakContext(*stream->context, CUDA_ERROR_ILLEGAL_ADDRESS);
        violate(Rule::UnmapUnderWork, CUDA_ERROR_ILLEGAL_ADDRESS,
                "%s on stream %" PRIu64 " uses the memory at %#llx and is not known to have ended",
                use->function, stream->id, mapping.address);
    }
}

void freeAllocationsOf(const Context &context) {
    for (auto [address, mapping] : std::map(mappings))
        if (mapping->context == &context && mapping->origin != Mapping::Origin::AllocAsync)
            removeMapping(*mapping);
}

CUdeviceptr claimAddresses(size_t size, size_t alignment) {
    auto retired = std::find_if(retiredClaims.begin(), retiredClaims.end(), [&](const Range &old) {
        return old.size == size && old.address % alignment == 0;
    });
    if (retired != retiredClaims.end()) {
        CUdeviceptr address = retired->address;
        retiredClaims.erase(retired);
        return address;
    }
    if (size > SIZE_MAX - alignment) refuse(CUDA_ERROR_OUT_OF_MEMORY);
    void *raw = mmap(nullptr, size + alignment, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (raw == MAP_FAILED) refuse(CUDA_ERROR_OUT_OF_MEMORY);
    // The spare addresses are cut from the bottom, where the kernel puts the next claim, so that
    // claims adjoin and count as one towards vm.max_map_count.
    size_t tail = addressOf(raw) % alignment;
    CUdeviceptr address = addressOf(raw) + alignment - tail;
    munmap(raw, alignment - tail);
    if (tail > 0) munmap(pointerTo(address + size), tail);
    claims[address] = {address, size};
    return address;
}

void releaseAddresses(CUdeviceptr address) {
    munmap(pointerTo(address), claims.at(address).size);
    claims.erase(address);
}

const Range *claimAt(CUdeviceptr address) {
    const Range *below = entryBelow(claims, address);
    return below && address - below->address < below->size ? below : nullptr;
}

bool isPageable(CUdeviceptr address) { return !claimAt(address) && !mappingAt(address); }

std::vector<Span> resolve(const Accessor &accessor, CUdeviceptr address, size_t size) {
    std::vector<Span> spans;
    while (size > 0) {
        MappingPtr mapping = mappingAt(address);
        if (!mapping || (mapping->freedAt != 0 && mapping->freedAt < accessor.issuedAt))
            fault(accessor, Rule::UnmappedAccess, address, "is not mapped");
        if (mapping->mappedAt > accessor.issuedAt)
            fault(accessor, Rule::UnmappedAccess, address, "was mapped after the work was queued");
        if (!mayAccess(accessor, *mapping))
            fault(accessor, Rule::ForbiddenAccess, address, "it was not given access to");
        spans.push_back(spanFrom(mapping, address, size));
        address += spans.back().size;
        size -= spans.back().size;
    }
    return spans;
}

void logAccess(const StampPtr &by, Use use, const Span &span) {
    if (!span.mapping) return;
    StampPtr &last = span.mapping->lastUses[by->stream];
    if (!last || last->position < by->position) last = by;
    if (span.size == 0) return;
    span.mapping->physical->access(by, use, span.address - span.mapping->address, span.size,
                                   span.address);
}

} // namespace fake

using namespace fake;

void fakeCudaPeek(void *to, CUdeviceptr from, size_t size) {
    Locked locked;
    for (size_t done = 0; done < size;) {
        MappingPtr mapping = mappingAt(from + done);
        if (!mapping) fatal("fakeCudaPeek: %#llx is not mapped", from + done);
        Span span = spanFrom(mapping, from + done, size - done);
        memcpy(static_cast<char *>(to) + done, span.bytes, span.size);
        done += span.size;
    }
}
