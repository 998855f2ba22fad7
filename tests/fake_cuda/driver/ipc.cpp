// Legacy IPC: another process opens a whole cuMemAlloc allocation, for as long as its owner has it.
#include <cstring>
#include <fcntl.h>
#include <string>
#include <sys/stat.h>
#include <unistd.h>

#include "call.hpp"
#include "capture.hpp"
#include "card.hpp"
#include "memory.hpp"
#include "settings.hpp"

namespace fake {
namespace {

// What a CUipcMemHandle holds.
struct LegacyName {
    pid_t owner;
    int file;
    ino_t inode;
    size_t size;
    int card;
};
static_assert(sizeof(LegacyName) <= sizeof(CUipcMemHandle));

struct Opened {
    std::weak_ptr<Mapping> mapping;
    uint64_t count;
};
auto &openedAllocations = immortal<std::map<ino_t, Opened>>();

ino_t inodeOf(int file) {
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_ino : 0;
}

MappingPtr openAllocation(const LegacyName &name, Context &context) {
    CUdevice device = deviceOf(name.card);
    if (device != context.device && !settings.peerAccess) refuse(CUDA_ERROR_INVALID_DEVICE);
    std::string path = "/proc/" + std::to_string(name.owner) + "/fd/" + std::to_string(name.file);
    int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    std::shared_ptr<Physical> physical;
    if (inodeOf(file) == name.inode) physical = std::make_shared<Physical>(device, name.size, file);
    close(file);
    if (!physical) refuse(CUDA_ERROR_INVALID_VALUE);
    size_t page = hostPageSize();
    CUdeviceptr address = claimAddresses((name.size + page - 1) / page * page + page, page);
    return addMapping(Mapping::Origin::Ipc, address, std::move(physical), &context);
}

} // namespace
} // namespace fake

using namespace fake;

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    return call(__func__, Kind::Memory, [&] {
        healthy(currentContext());
        required(handle) = {};
        MappingPtr mapping = mappingAt(address);
        if (!mapping || mapping->origin != Mapping::Origin::Alloc) refuse(CUDA_ERROR_INVALID_VALUE);
        Physical &physical = *mapping->physical;
        int file = physical.file();
        physical.bytes(0, physical.size); // dirt added later would overwrite the importer's data
        LegacyName name{getpid(), file, inodeOf(file), physical.size, cardOf(physical.owner)};
        memcpy(handle, &name, sizeof name);
    });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return call(__func__, Kind::Memory, [&] {
        requireFlags(flags, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        Context &context = healthy(currentContext());
        unsafeDuringCapture();
        CUdeviceptr &output = required(address);
        LegacyName name;
        memcpy(&name, &handle, sizeof name);
        if (name.owner == getpid()) refuse(CUDA_ERROR_INVALID_CONTEXT);
        Opened &opened = openedAllocations[name.inode];
        MappingPtr mapping = opened.mapping.lock();
        if (!mapping || mappingAt(mapping->address) != mapping)
            opened = {mapping = openAllocation(name, context), 0};
        ++opened.count;
        output = mapping->address;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return call(__func__, Kind::Memory, [&] {
        healthy(currentContext());
        unsafeDuringCapture();
        MappingPtr mapping = mappingAt(address);
        if (!mapping || mapping->address != address || mapping->origin != Mapping::Origin::Ipc)
            violate(Rule::BadHandle, CUDA_ERROR_INVALID_VALUE, "%#llx was not opened", address);
        Opened &opened = openedAllocations.at(inodeOf(mapping->physical->file()));
        if (opened.count == 1) hostWait(mapping->context->allWork);
        if (--opened.count > 0) return;
        requireIdle(*mapping);
        removeMapping(*mapping);
    });
}
