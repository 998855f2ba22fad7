#include "physical.hpp"

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

#include "call.hpp"
#include "card.hpp"
#include "ledger.hpp"
#include "rules.hpp"
#include "settings.hpp"
#include "stream.hpp"

namespace fake {
namespace {

constexpr size_t dirtChunk = 64 << 10;

auto &placeOfBytes = immortal<std::shared_mutex>();

int createMemoryFile(size_t size) {
    int file = memfd_create("fake-cuda", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, static_cast<off_t>(size)) != 0)
        fatal("cannot make a memfd of %zu bytes: %s", size, strerror(errno));
    return file;
}

const char *verb(Use use) { return use == Use::Write ? "writes" : "reads"; }

bool areOrdered(const StampPtr &one, const StampPtr &other) {
    // A kernel may reuse its own bytes, but the two sides of a copy must not overlap.
    if (one == other) return runningOperation != nullptr;
    return happensBefore(*one, *other) || happensBefore(*other, *one);
}

} // namespace

std::shared_lock<std::shared_mutex> keepBytesInPlace() { return std::shared_lock(placeOfBytes); }

uint64_t freeBytesOn(CUdevice device) {
    uint64_t used = device == hostOwner ? ledger.hostBytes : usedBytesOn(device);
    // The host is not bound by the capacity setting, but it is finite too.
    uint64_t capacity = device == hostOwner ? 1ull << 40 : settings.capacity;
    return capacity - std::min(capacity, used);
}

Physical::Physical(CUdevice owner, size_t size) : owner(owner), size(size) {
    isOwnOnCard_ = owner != hostOwner;
    if (isOwnOnCard_) takeFromCard(owner, size);
    else if (size > freeBytesOn(owner)) refuse(CUDA_ERROR_OUT_OF_MEMORY);
    chargedTo_ = owner == hostOwner ? &ledger.hostBytes : &ledger.physicalBytes[owner];
    *chargedTo_ += size;
    if (settings.dirty) untouchedChunks_.assign((size + dirtChunk - 1) / dirtChunk, true);
}

Physical::Physical(char *bytes, size_t size)
    : owner(hostOwner), size(size), bytes_(bytes), ownsBytes_(false) {}

Physical::Physical(CUdevice owner, size_t size, int file)
    : owner(owner), size(size), file_(fcntl(file, F_DUPFD_CLOEXEC, 0)) {
    if (file_ < 0) refuse(CUDA_ERROR_OUT_OF_MEMORY);
}

Physical::~Physical() {
    if (chargedTo_) *chargedTo_ -= size;
    if (isOwnOnCard_) returnToCard(owner, size);
    if (bytes_ && ownsBytes_) munmap(bytes_, size);
    if (file_ >= 0) close(file_);
}

int Physical::file() {
    if (file_ >= 0) return file_;
    bool movesOnCard = areCardsShared() && std::exchange(isOwnOnCard_, false);
    file_ = movesOnCard ? createExportedFile(owner, size) : createMemoryFile(size);
    if (movesOnCard) returnToCard(owner, size);
    if (!bytes_) return file_;
    std::unique_lock alone(placeOfBytes);
    for (size_t start = 0; start < size; start += dirtChunk) {
        if (!untouchedChunks_.empty() && untouchedChunks_[start / dirtChunk]) continue;
        if (pwrite(file_, bytes_ + start, std::min(dirtChunk, size - start), start) < 0)
            fatal("cannot move %zu bytes to a file: %s", size, strerror(errno));
    }
    mapFile(bytes_);
    return file_;
}

void Physical::mapFile(void *at) {
    // Only exported memory keeps its descriptor, since a process has few.
    int file = file_ >= 0 ? file_ : createMemoryFile(size);
    int flags = at ? MAP_SHARED | MAP_FIXED : MAP_SHARED;
    void *mapped = mmap(at, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (mapped == MAP_FAILED) fatal("cannot map a memfd of %zu bytes: %s", size, strerror(errno));
    bytes_ = static_cast<char *>(mapped);
    if (file != file_) close(file);
}

char *Physical::bytes(size_t offset, size_t length) {
    if (!bytes_) mapFile();
    size_t end = std::min(untouchedChunks_.size(), (offset + length + dirtChunk - 1) / dirtChunk);
    for (size_t chunk = offset / dirtChunk; chunk < end; ++chunk) {
        if (!untouchedChunks_[chunk]) continue;
        untouchedChunks_[chunk] = false;
        size_t start = chunk * dirtChunk;
        memset(bytes_ + start, FAKE_CUDA_DIRT, std::min(dirtChunk, size - start));
    }
    return bytes_ + offset;
}

void Physical::access(const StampPtr &by, Use use, size_t offset, size_t length,
                      CUdeviceptr address) {
    Access fresh{by, use, offset, offset + length};
    auto rival = std::find_if(log_.begin(), log_.end(), [&](const Access &old) {
        return old.begin < fresh.end && fresh.begin < old.end &&
               (use == Use::Write || old.use == Use::Write) && !areOrdered(old.by, by);
    });
    if (rival != log_.end())
        report(Rule::Race,
               "%s on stream %" PRIu64 " %s %zu bytes at %#llx, and %s on stream %" PRIu64
               " %s the same physical bytes with no ordering between them",
               by->function, by->stream->id, verb(use), length, address, rival->by->function,
               rival->by->stream->id, verb(rival->use));

    // An entry goes once whatever could race with it would be caught without it.
    Tick horizon = oldestPendingKernel();
    auto isRedundant = [&](const Access &old) {
        if (old.by->observedAt != 0 && old.by->observedAt < horizon) return true;
        if (old.by == by && old.use == use && old.begin <= fresh.end && fresh.begin <= old.end) {
            fresh.begin = std::min(fresh.begin, old.begin);
            fresh.end = std::max(fresh.end, old.end);
            return true;
        }
        return by->issuedAt <= horizon && fresh.begin <= old.begin && old.end <= fresh.end &&
               (use == Use::Write || old.use == Use::Read) && happensBefore(*old.by, *by);
    };
    log_.erase(std::remove_if(log_.begin(), log_.end(), isRedundant), log_.end());
    log_.push_back(fresh);
}

} // namespace fake
