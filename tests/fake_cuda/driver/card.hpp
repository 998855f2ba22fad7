// The cards behind the devices, which the processes with the same `shared` folder have in common.
//
// Whatever takes room on a card is a locked file in that folder: one for each process, with its
// own bytes, and one for each exported handle. The kernel drops a lock with its last holder, so a
// dead process's memory comes back. Nothing waits for a lock, so a stopped process holds up nobody.
#pragma once

#include "fake_cuda.h"

namespace fake {

// Processes may number the cards differently: see the setting `first_card`.
int cardOf(CUdevice device);
CUdevice deviceOf(int card);

// The bytes that all processes hold on the device's card.
uint64_t usedBytesOn(CUdevice device);

// Counts bytes as this process's own. Fails the call if the card is full.
void takeFromCard(CUdevice device, size_t size);
void returnToCard(CUdevice device, size_t size);

// A new file for a handle's bytes. They count once, until its last descriptor or mapping is gone.
int createExportedFile(CUdevice device, size_t size);

bool areCardsShared();

} // namespace fake
