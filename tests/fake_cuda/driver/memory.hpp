// The unified address space: which physical memory an address means, and who may touch it.
//
// Device addresses are inaccessible pages of this process, so the CPU faults on them and they can
// never be mistaken for host memory. The driver reaches the bytes through a mapping of its own.
#pragma once

#include <array>

#include "context.hpp"
#include "physical.hpp"

namespace fake {

struct Mapping {
    enum class Origin { Vmm, Alloc, AllocAsync, Ipc, HostAlloc, HostRegister };

    Origin origin = Origin::Vmm;
    CUdeviceptr address = 0;
    std::shared_ptr<Physical> physical;
    Context *context = nullptr;              // the one that allocated it; none for Vmm
    CUmemGenericAllocationHandle handle = 0; // Vmm only
    std::array<int, FAKE_CUDA_MAX_DEVICES> deviceRights{}; // Vmm only
    int hostRights = CU_MEM_ACCESS_FLAGS_PROT_NONE;        // Vmm only
    Tick mappedAt = nextTick();
    Tick freedAt = 0; // when cuMemFreeAsync was called
    std::map<Stream *, StampPtr> lastUses;

    size_t size() const { return physical->size; }
    CUdeviceptr end() const { return address + size(); }
    bool isOnHost() const { return physical->owner == hostOwner; }
};
using MappingPtr = std::shared_ptr<Mapping>;

// By address. They never overlap.
extern std::map<CUdeviceptr, MappingPtr> &mappings;

MappingPtr mappingAt(CUdeviceptr address);
bool overlapsMapping(CUdeviceptr address, size_t size);
MappingPtr addMapping(Mapping::Origin origin, CUdeviceptr address,
                      std::shared_ptr<Physical> physical, Context *context);
void removeMapping(const Mapping &mapping);

// The host must have seen the end of all work through this mapping. Other mappings of the same
// physical memory do not count.
void requireIdle(const Mapping &mapping);

void freeAllocationsOf(const Context &context);

struct Range {
    CUdeviceptr address;
    size_t size;
};

// Sets device addresses aside. Fails the call if the process has none left.
CUdeviceptr claimAddresses(size_t size, size_t alignment);
void releaseAddresses(CUdeviceptr address);
const Range *claimAt(CUdeviceptr address);

// True for ordinary host memory, which the driver knows nothing about.
bool isPageable(CUdeviceptr address);

// Bytes within one mapping, or pageable bytes if there is no mapping.
struct Span {
    MappingPtr mapping;
    CUdeviceptr address;
    size_t size;
    char *bytes;
};

struct Accessor {
    Context &context;
    Use use;
    bool isCopy = false;        // a copy can also go through the device that owns the memory
    Tick issuedAt = nextTick(); // it cannot rely on what was mapped after this
};

// Splits a range by mapping. A byte that the accessor may not touch breaks its context.
std::vector<Span> resolve(const Accessor &accessor, CUdeviceptr address, size_t size);

// Notes that an operation uses these bytes, and checks it for races.
void logAccess(const StampPtr &by, Use use, const Span &span);

size_t hostPageSize();
inline CUdeviceptr addressOf(const void *pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline char *pointerTo(CUdeviceptr address) { return reinterpret_cast<char *>(address); }

} // namespace fake
