// What the driver pretends to be. Each field comes from a FAKE_CUDA_* variable or fakeCudaSet.
#pragma once

#include <cstdint>

namespace fake {

struct Settings {
    uint64_t devices = 2;
    uint64_t capacity = 80ull << 30;
    uint64_t granularity = 2 << 20;
    uint64_t maxReservation = UINT64_MAX;
    uint64_t initResult = 0;
    uint64_t driverVersion = 12080;
    uint64_t delayMicroseconds = 0;
    uint64_t seed = 1;
    uint64_t waitLimitMilliseconds = 60'000;
    uint64_t firstCard = 0;
    const char *shared = nullptr;
    bool vmm = true;
    bool exportWorks = true;
    bool rdmaWorks = true;
    bool peerAccess = true;
    bool integrated = false;
    bool dirty = true;
    bool minimalAlignment = false;
    bool eager = true;
    bool abortOnViolation = true;
    bool leakCheck = false;
};

extern Settings settings;

void readEnvironment();

} // namespace fake
