#include "card.hpp"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <dirent.h>
#include <fcntl.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

#include "call.hpp"
#include "ledger.hpp"
#include "settings.hpp"

namespace fake {
namespace {

using BytesByCard = std::atomic<uint64_t>[FAKE_CUDA_MAX_DEVICES];

// Closing any descriptor of this process's file would drop its lock, so it is known by name.
auto &ownFileName = immortal<std::string>();

// It gets its name only once it is locked, or another process would clear it away.
int createLockedFile(const std::string &prefix, size_t size, int lockCommand, std::string &name) {
    const std::string folder = std::string(settings.shared) + "/";
    std::string draft = folder + ".XXXXXX";
    int file = mkostemp(draft.data(), O_CLOEXEC);
    name = prefix + "-" + std::to_string(getpid()) + draft.substr(folder.size());
    struct flock whole = {};
    whole.l_type = F_WRLCK;
    if (file < 0 || fcntl(file, lockCommand, &whole) != 0 || ftruncate(file, size) != 0 ||
        rename(draft.c_str(), (folder + name).c_str()) != 0)
        fatal("setting shared: cannot make a file in %s: %s", settings.shared, strerror(errno));
    return file;
}

std::atomic<uint64_t> &ownBytesOn(CUdevice device) {
    static BytesByCard *own = [] {
        // A forked child does not inherit this kind of lock.
        int file = createLockedFile("process", sizeof(BytesByCard), F_SETLK, ownFileName);
        void *mapped =
            mmap(nullptr, sizeof(BytesByCard), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (mapped == MAP_FAILED) fatal("cannot map %s: %s", ownFileName.c_str(), strerror(errno));
        return static_cast<BytesByCard *>(mapped);
    }();
    return (*own)[cardOf(device)];
}

// What one file of the folder takes of the card. A file that nobody holds is removed.
uint64_t bytesClaimedBy(int folder, const char *name, int card) {
    int exportedOn = 0;
    size_t exportedBytes = 0;
    bool isExported = sscanf(name, "exported-%d-%zu-", &exportedOn, &exportedBytes) == 2;
    if (!isExported && (strncmp(name, "process-", 8) != 0 || name == ownFileName)) return 0;
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    struct flock holder = {};
    holder.l_type = F_RDLCK;
    uint64_t bytes = 0;
    if (fcntl(file, F_OFD_GETLK, &holder) != 0 || holder.l_type == F_UNLCK)
        unlinkat(folder, name, 0);
    else if (isExported)
        bytes = exportedOn == card ? exportedBytes : 0;
    else if (pread(file, &bytes, sizeof bytes, card * sizeof bytes) < 0)
        fatal("cannot read %s: %s", name, strerror(errno));
    close(file);
    return bytes;
}

} // namespace

bool areCardsShared() { return settings.shared != nullptr; }

int cardOf(CUdevice device) { return (device + settings.firstCard) % settings.devices; }

CUdevice deviceOf(int card) {
    for (CUdevice device = 0; device < static_cast<int>(settings.devices); ++device)
        if (cardOf(device) == card) return device;
    refuse(CUDA_ERROR_INVALID_DEVICE);
}

uint64_t usedBytesOn(CUdevice device) {
    if (!areCardsShared()) return ledger.physicalBytes[device];
    uint64_t used = ownBytesOn(device);
    DIR *folder = opendir(settings.shared);
    if (!folder) fatal("setting shared: cannot read %s: %s", settings.shared, strerror(errno));
    while (const dirent *entry = readdir(folder))
        used += bytesClaimedBy(dirfd(folder), entry->d_name, cardOf(device));
    closedir(folder);
    return used;
}

void takeFromCard(CUdevice device, size_t size) {
    // Of two processes that claim the last bytes at once, both may step back and look again.
    for (;; usleep(getpid() % 97)) {
        if (size > settings.capacity - std::min(settings.capacity, usedBytesOn(device)))
            refuse(CUDA_ERROR_OUT_OF_MEMORY);
        if (!areCardsShared()) return;
        ownBytesOn(device) += size;
        if (usedBytesOn(device) <= settings.capacity) return;
        ownBytesOn(device) -= size;
    }
}

void returnToCard(CUdevice device, size_t size) {
    if (areCardsShared()) ownBytesOn(device) -= size;
}

int createExportedFile(CUdevice device, size_t size) {
    std::string name = "exported-" + std::to_string(cardOf(device)) + "-" + std::to_string(size);
    // This kind of lock travels with the descriptor.
    return createLockedFile(std::string(name), size, F_OFD_SETLK, name);
}

} // namespace fake
