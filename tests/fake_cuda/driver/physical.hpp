// Physical memory: its bytes, its charge against a device, and the log that finds races on it.
#pragma once

#include <shared_mutex>
#include <vector>

#include "fake_cuda.h"
#include "order.hpp"

namespace fake {

// The owner of memory that lies on no device.
constexpr CUdevice hostOwner = -1;

enum class Use { Read, Write };

class Physical {
  public:
    // Memory in a memfd, which is made, and dirtied, only as far as it is touched. Fails the call
    // if the device is full.
    Physical(CUdevice owner, size_t size);

    // Host memory that belongs to someone else.
    Physical(char *bytes, size_t size);

    // Memory that another process owns, in the file that it exported.
    Physical(CUdevice owner, size_t size, int file);

    ~Physical();
    Physical(const Physical &) = delete;

    const CUdevice owner;
    const size_t size;

    // Where the driver can reach these bytes.
    char *bytes(size_t offset, size_t length);

    // The file that holds the bytes. Device memory moves into one only now, since a handle costs
    // no descriptor until it is exported. For host memory it must first be called before `bytes` is.
    int file();

    // Logs an access, and reports any that conflicts with it and is not ordered against it.
    // `address` is only for the report.
    void access(const StampPtr &by, Use use, size_t offset, size_t length, CUdeviceptr address);

  private:
    struct Access {
        StampPtr by;
        Use use;
        size_t begin;
        size_t end;
    };

    void mapFile(void *at = nullptr);

    uint64_t *chargedTo_ = nullptr;
    bool isOwnOnCard_ = false;
    char *bytes_ = nullptr;
    bool ownsBytes_ = true;
    int file_ = -1;
    std::vector<bool> untouchedChunks_;
    std::vector<Access> log_;
};

uint64_t freeBytesOn(CUdevice device);

// Held by work that writes bytes without the driver's mutex, so that `Physical::file` loses none.
std::shared_lock<std::shared_mutex> keepBytesInPlace();

} // namespace fake
