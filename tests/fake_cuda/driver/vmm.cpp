// Virtual memory management: reservations, physical handles and the mappings between them.
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.hpp"
#include "capture.hpp"
#include "card.hpp"
#include "ledger.hpp"
#include "memory.hpp"
#include "settings.hpp"

namespace fake {
namespace {

using MemoryHandle = CUmemGenericAllocationHandle;

// It stays in the table while it is referenced or mapped, since a mapping can give it back.
struct HandleEntry {
    std::shared_ptr<Physical> physical;
    CUmemAllocationProp properties;
    uint64_t references = 0;
    uint64_t mappings = 0;
};

auto &reservations = immortal<std::map<CUdeviceptr, size_t>>();
auto &memoryHandles = immortal<std::map<MemoryHandle, HandleEntry>>();
auto &sharedFiles = immortal<std::map<ino_t, std::weak_ptr<Physical>>>();

void requireVmm() {
    if (!settings.vmm)
        violate(Rule::NoVmm, CUDA_ERROR_NOT_SUPPORTED, "device attribute 102 says there is no VMM");
}

void beginVmmChange(unsigned long long flags = 0) {
    requireVmm();
    requireFlags(flags, 0);
    refuseIfCurrentContextIsBroken();
    unsafeDuringCapture();
}

void requireMultiple(const char *what, unsigned long long value, size_t unit) {
    if (value % unit != 0)
        violate(Rule::Misaligned, CUDA_ERROR_INVALID_VALUE, "%s %#llx is not a multiple of %#zx",
                what, value, unit);
}

void requireRange(CUdeviceptr address, size_t size, size_t unit) {
    if (size == 0 || size > UINT64_MAX - address)
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "the size is %zu", size);
    requireMultiple("the address", address, unit);
    requireMultiple("the size", size, unit);
}

CUdevice ownerAt(const CUmemLocation &location) {
    if (location.type == CU_MEM_LOCATION_TYPE_HOST ||
        location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA)
        return hostOwner;
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "%d is no location type",
                location.type);
    requireDevice(location.id);
    return location.id;
}

CUdevice ownerFor(const CUmemAllocationProp &properties) {
    constexpr unsigned char zeroes[sizeof properties.allocFlags.reserved] = {};
    if (properties.type != CU_MEM_ALLOCATION_TYPE_PINNED || properties.win32HandleMetaData ||
        memcmp(properties.allocFlags.reserved, zeroes, sizeof zeroes) != 0)
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE,
                "the properties must be zeroed and of type PINNED");
    requireFlags(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (properties.requestedHandleTypes && !settings.exportWorks) refuse(CUDA_ERROR_NOT_SUPPORTED);
    return ownerAt(properties.location);
}

HandleEntry &entryOf(MemoryHandle handle) {
    HandleEntry &entry = lookUp(memoryHandles, handle, "memory handle");
    if (entry.references == 0)
        violate(Rule::BadHandle, CUDA_ERROR_INVALID_HANDLE, "the memory handle was released");
    return entry;
}

MemoryHandle retain(MemoryHandle handle) {
    if (memoryHandles.at(handle).references++ == 0) ++ledger.handles;
    return handle;
}

MemoryHandle addHandle(std::shared_ptr<Physical> physical, const CUmemAllocationProp &properties) {
    MemoryHandle handle = newHandleValue();
    memoryHandles.emplace(handle, HandleEntry{std::move(physical), properties});
    return retain(handle);
}

void forgetIfUnused(MemoryHandle handle) {
    const HandleEntry &entry = memoryHandles.at(handle);
    if (entry.references + entry.mappings == 0) memoryHandles.erase(handle);
}

MappingPtr vmmMappingAt(CUdeviceptr address) {
    MappingPtr mapping = mappingAt(address);
    return mapping && mapping->origin == Mapping::Origin::Vmm ? mapping : nullptr;
}

// The adjacent whole mappings that make up a range.
std::vector<MappingPtr> mappingsCovering(CUdeviceptr address, size_t size) {
    requireRange(address, size, settings.granularity);
    std::vector<MappingPtr> covering;
    for (CUdeviceptr next = address; next < address + size; next = covering.back()->end()) {
        MappingPtr mapping = vmmMappingAt(next);
        if (!mapping)
            violate(Rule::RangeHasHole, CUDA_ERROR_INVALID_VALUE, "%#llx is not mapped", next);
        if (mapping->address != next || mapping->end() > address + size)
            violate(Rule::PartialMapping, CUDA_ERROR_INVALID_VALUE,
                    "the range covers only part of the mapping at %#llx", mapping->address);
        covering.push_back(mapping);
    }
    return covering;
}

int &rightsOf(Mapping &mapping, CUdevice accessor) {
    return accessor == hostOwner ? mapping.hostRights : mapping.deviceRights[accessor];
}

void requireGrantable(Mapping &mapping, const CUmemAccessDesc &descriptor) {
    CUdevice accessor = ownerAt(descriptor.location);
    if (descriptor.flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        requireFlags(descriptor.flags, CU_MEM_ACCESS_FLAGS_PROT_READ);
    if (!mapping.isOnHost() && accessor != mapping.physical->owner) {
        if (accessor == hostOwner) refuse(CUDA_ERROR_NOT_SUPPORTED);
        if (!settings.peerAccess) refuse(CUDA_ERROR_INVALID_DEVICE);
    }
    const CUmemAllocationProp &properties = memoryHandles.at(mapping.handle).properties;
    if (properties.allocFlags.gpuDirectRDMACapable && !settings.rdmaWorks)
        refuse(CUDA_ERROR_UNKNOWN);
    if (descriptor.flags < rightsOf(mapping, accessor)) requireIdle(mapping);
}

// Makes the CPU's view of a host-located mapping match its rights.
void applyHostRights(const Mapping &mapping) {
    void *at = pointerTo(mapping.address);
    size_t size = mapping.size();
    bool applied;
    if (mapping.hostRights == CU_MEM_ACCESS_FLAGS_PROT_NONE) {
        int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        applied = mmap(at, size, PROT_NONE, flags, -1, 0) == at;
    } else {
        // An old size of 0 asks for a second view of the same shared pages.
        char *bytes = mapping.physical->bytes(0, size);
        bool writable = mapping.hostRights == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        applied = mremap(bytes, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at &&
                  mprotect(at, size, writable ? PROT_READ | PROT_WRITE : PROT_READ) == 0;
    }
    if (!applied) fatal("cannot change the CPU's access to %p: %s", at, strerror(errno));
}

void grant(Mapping &mapping, CUdevice accessor, int rights) {
    if (std::exchange(rightsOf(mapping, accessor), rights) != rights && accessor == hostOwner)
        applyHostRights(mapping);
}

struct stat statusOf(int file) {
    struct stat status;
    if (fstat(file, &status) != 0) refuse(CUDA_ERROR_INVALID_VALUE);
    return status;
}

} // namespace
} // namespace fake

using namespace fake;

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    return call(__func__, Kind::Device, [&] {
        requireVmm();
        requireFlags(option, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        ownerFor(required(properties));
        required(granularity) = settings.granularity;
    });
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange(flags);
        CUdeviceptr &output = required(address);
        requireRange(hint, size, hostPageSize());
        if (alignment & (alignment - 1))
            violate(Rule::Misaligned, CUDA_ERROR_INVALID_VALUE,
                    "the alignment %zu is not a power of two", alignment);
        if (size > settings.maxReservation) refuse(CUDA_ERROR_OUT_OF_MEMORY);
        output = claimAddresses(size, std::max({alignment, settings.granularity, hostPageSize()}));
        reservations[output] = size;
        ++ledger.reservations;
        ledger.reservedBytes += size;
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange();
        auto found = reservations.find(address);
        if (found == reservations.end() || found->second != size)
            violate(Rule::InexactAddressFree, CUDA_ERROR_INVALID_VALUE,
                    "no reservation is exactly %zu bytes at %#llx", size, address);
        if (overlapsMapping(address, size))
            violate(Rule::AddressFreeWhileMapped, CUDA_ERROR_INVALID_VALUE,
                    "the reservation at %#llx still holds a mapping", address);
        reservations.erase(found);
        releaseAddresses(address);
        --ledger.reservations;
        ledger.reservedBytes -= size;
    });
}

CUresult cuMemCreate(MemoryHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange(flags);
        MemoryHandle &output = required(handle);
        requireRange(0, size, settings.granularity);
        auto physical = std::make_shared<Physical>(ownerFor(required(properties)), size);
        if (properties->requestedHandleTypes && physical->owner == hostOwner) physical->file();
        output = addHandle(std::move(physical), *properties);
    });
}

CUresult cuMemRelease(MemoryHandle handle) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange();
        if (--entryOf(handle).references == 0) --ledger.handles;
        forgetIfUnused(handle);
    });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, MemoryHandle handle,
                  unsigned long long flags) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange(flags);
        HandleEntry &entry = entryOf(handle);
        if (offset != 0) violate(Rule::MapOffset, CUDA_ERROR_INVALID_VALUE, "the offset must be 0");
        requireRange(address, size, settings.granularity);
        if (size != entry.physical->size)
            violate(Rule::PartialMap, CUDA_ERROR_NOT_SUPPORTED,
                    "%zu bytes are mapped of a handle of %zu", size, entry.physical->size);
        const Range *claim = claimAt(address);
        if (!claim || !reservations.count(claim->address) ||
            address + size > claim->address + claim->size)
            violate(Rule::MapOutsideReservation, CUDA_ERROR_INVALID_VALUE,
                    "%zu bytes at %#llx are not within one reservation", size, address);
        if (overlapsMapping(address, size))
            violate(Rule::OverlappingMap, CUDA_ERROR_INVALID_VALUE,
                    "%zu bytes at %#llx overlap a mapping", size, address);
        addMapping(Mapping::Origin::Vmm, address, entry.physical, nullptr)->handle = handle;
        ++entry.mappings;
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange();
        std::vector<MappingPtr> covering = mappingsCovering(address, size);
        for (const MappingPtr &mapping : covering) requireIdle(*mapping);
        for (const MappingPtr &mapping : covering) {
            grant(*mapping, hostOwner, CU_MEM_ACCESS_FLAGS_PROT_NONE);
            removeMapping(*mapping);
            --memoryHandles.at(mapping->handle).mappings;
            forgetIfUnused(mapping->handle);
        }
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *descriptors,
                        size_t count) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange();
        if (!descriptors || count == 0)
            violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "there is no descriptor");
        std::vector<MappingPtr> covering = mappingsCovering(address, size);
        for (const MappingPtr &mapping : covering)
            for (size_t i = 0; i < count; ++i) requireGrantable(*mapping, descriptors[i]);
        for (const MappingPtr &mapping : covering)
            for (size_t i = 0; i < count; ++i)
                grant(*mapping, ownerAt(descriptors[i].location), descriptors[i].flags);
    });
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                        CUdeviceptr address) {
    return call(__func__, Kind::Pointer, [&] {
        requireVmm();
        MappingPtr mapping = vmmMappingAt(address);
        if (!mapping) refuse(CUDA_ERROR_INVALID_VALUE);
        required(flags) = rightsOf(*mapping, ownerAt(required(location)));
    });
}

CUresult cuMemRetainAllocationHandle(MemoryHandle *handle, void *address) {
    return call(__func__, Kind::Pointer, [&] {
        requireVmm();
        MemoryHandle &output = required(handle);
        MappingPtr mapping = vmmMappingAt(addressOf(address));
        if (!mapping) refuse(CUDA_ERROR_INVALID_VALUE);
        output = retain(mapping->handle);
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                MemoryHandle handle) {
    return call(__func__, Kind::Pointer, [&] {
        requireVmm();
        required(properties) = entryOf(handle).properties;
    });
}

// An exported file holds the bytes, and after them the handle's properties, which name the card.
CUresult cuMemExportToShareableHandle(void *shareable, MemoryHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange(flags);
        int &output = required(static_cast<int *>(shareable));
        HandleEntry &entry = entryOf(handle);
        if (type == CU_MEM_HANDLE_TYPE_NONE || type != entry.properties.requestedHandleTypes)
            violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE,
                    "the handle was not created for export as type %d", type);
        Physical &physical = *entry.physical;
        CUmemAllocationProp properties = entry.properties;
        if (physical.owner != hostOwner) properties.location.id = cardOf(physical.owner);
        if (pwrite(physical.file(), &properties, sizeof properties, physical.size) < 0)
            refuse(CUDA_ERROR_OUT_OF_MEMORY);
        physical.bytes(0, physical.size); // dirt added later would overwrite the importer's data
        sharedFiles[statusOf(physical.file()).st_ino] = entry.physical;
        output = fcntl(physical.file(), F_DUPFD_CLOEXEC, 0);
        if (output < 0) refuse(CUDA_ERROR_OUT_OF_MEMORY);
    });
}

CUresult cuMemImportFromShareableHandle(MemoryHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type) {
    return call(__func__, Kind::Memory, [&] {
        beginVmmChange();
        MemoryHandle &output = required(handle);
        if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) refuse(CUDA_ERROR_NOT_SUPPORTED);
        int file = static_cast<int>(addressOf(shareable));
        struct stat status = statusOf(file);
        CUmemAllocationProp properties;
        off_t size = status.st_size - static_cast<off_t>(sizeof properties);
        if (size <= 0 || size % settings.granularity != 0 ||
            pread(file, &properties, sizeof properties, size) < 0)
            refuse(CUDA_ERROR_INVALID_VALUE);
        if (properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE)
            properties.location.id = deviceOf(properties.location.id);
        std::shared_ptr<Physical> physical = sharedFiles[status.st_ino].lock();
        if (!physical) physical = std::make_shared<Physical>(ownerFor(properties), size, file);
        sharedFiles[status.st_ino] = physical;
        output = addHandle(std::move(physical), properties);
    });
}
