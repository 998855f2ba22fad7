// What copies and memsets write, and when they return.
#include <cstring>

#include "fixtures.hpp"

TEST(plain_memsets_and_device_copies_return_before_they_run) {
    fakeCudaSet("progress", "on_wait");
    start();
    CUdeviceptr from = allocate(), to = allocate();
    OK(cuMemsetD8_v2(from, 1, 16));
    OK(cuMemsetD32_v2(from + 4, 0x04030201, 2));
    OK(cuMemcpyDtoD_v2(to, from, 14));
    CHECK_EQ(peek(from), FAKE_CUDA_DIRT);
    CHECK_EQ(peek(to), FAKE_CUDA_DIRT);
    unsigned char seen[15], expected[] = {1, 1, 1, 1, 1, 2, 3, 4, 1, 2, 3, 4, 1, 1, FAKE_CUDA_DIRT};
    OK(cuMemcpyDtoH_v2(seen, to, sizeof seen));
    CHECK_EQ(memcmp(seen, expected, sizeof seen), 0);
}

TEST(a_pageable_upload_is_staged_and_may_still_be_pending) {
    fakeCudaSet("progress", "on_wait");
    start();
    CUdeviceptr address = allocate();
    unsigned char byte = 7;
    OK(cuMemsetD8_v2(address, 1, 1));
    OK(cuMemcpyHtoD_v2(address, &byte, 1));
    byte = 8;
    CHECK_EQ(peek(address), 1); // the stream was synchronised first
    OK(cuCtxSynchronize());
    CHECK_EQ(peek(address), 7);
}

TEST(pinned_copies_wait_only_in_their_plain_form) {
    fakeCudaSet("progress", "on_wait");
    start();
    CUstream stream = makeStream();
    CUdeviceptr address = allocate();
    unsigned char *pinned = allocatePinned();
    pinned[0] = 7;
    OK(cuMemcpyHtoD_v2(address, pinned, 1));
    CHECK_EQ(peek(address), 7);
    OK(cuMemcpyHtoDAsync_v2(address, pinned, 1, stream));
    OK(cuMemcpyDtoHAsync_v2(pinned + 1, address, 1, stream));
    pinned[0] = 8; // the upload has not read it yet
    CHECK_EQ(pinned[1], FAKE_CUDA_DIRT);
    OK(cuStreamSynchronize(stream));
    CHECK_EQ(pinned[1], 8);
}

TEST(async_copies_to_pageable_memory_and_between_hosts_block) {
    fakeCudaSet("progress", "on_wait");
    start();
    CUstream stream = makeStream();
    CUdeviceptr address = allocate();
    unsigned char byte = 0, *pinned = allocatePinned();
    OK(fillOn(stream, address, 7));
    OK(cuMemcpyDtoHAsync_v2(&byte, address, 1, stream));
    CHECK_EQ(byte, 7);
    OK(cuMemcpyAsync(CUdeviceptr(pinned), CUdeviceptr(&byte), 1, stream));
    CHECK_EQ(pinned[0], 7);
}

TEST(registered_memory_is_pinned_until_it_is_unregistered) {
    fakeCudaSet("progress", "on_wait");
    start();
    unsigned char buffer[64] = {};
    CUdeviceptr mapped;
    CHECK_EQ(cuMemHostGetDevicePointer_v2(&mapped, buffer, 0), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemHostRegister_v2(buffer, sizeof buffer, CU_MEMHOSTREGISTER_DEVICEMAP));
    CHECK_EQ(cuMemHostRegister_v2(buffer + 8, 8, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemHostGetDevicePointer_v2(&mapped, buffer + 1, 0));
    OK(fillOn(nullptr, mapped, 7, 1));
    CHECK_EQ(buffer[1], 0);
    OK(cuCtxSynchronize());
    CHECK_EQ(buffer[1], 7);
    OK(cuMemHostUnregister(buffer));
    CHECK_EQ(cuMemHostUnregister(buffer), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST(a_2d_copy_follows_both_pitches) {
    start();
    CUdeviceptr address = allocate();
    const char rows[] = "-ab-cd";
    CUDA_MEMCPY2D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST;
    copy.srcHost = rows;
    copy.srcXInBytes = 1;
    copy.srcPitch = 3;
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.dstDevice = address;
    copy.dstY = 1;
    copy.dstPitch = 4;
    copy.WidthInBytes = copy.Height = 2;
    OK(fillOn(nullptr, address, '.'));
    OK(cuMemcpy2DAsync_v2(&copy, nullptr));
    char seen[13] = {};
    OK(cuMemcpy(CUdeviceptr(seen), address, 12));
    CHECK(std::string(seen) == "....ab..cd..");
    copy.dstPitch = 1;
    BREAKS("invalid-argument", 1, cuMemcpy2DAsync_v2(&copy, nullptr));
}

TEST(a_peer_copy_needs_no_peer_access) {
    fakeCudaSet("peer_access", "off");
    CUcontext first = start(0);
    CUdeviceptr from = mappedGranule();
    OK(fillOn(nullptr, from, 7));
    OK(cuCtxSynchronize());
    CUcontext second = start(1);
    CUdeviceptr to = allocate();
    int can;
    OK(cuDeviceCanAccessPeer(&can, 1, 0));
    CHECK(!can);
    CHECK_EQ(cuCtxEnablePeerAccess(first, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    CHECK_EQ(grantAccess(from, 1, 1), CUDA_ERROR_INVALID_DEVICE);
    OK(cuMemcpyPeerAsync(to, second, from, first, 64, makeStream()));
    OK(cuCtxSynchronize());
    CHECK_EQ(peek(to + 63), 7);
}

TEST(rejects_malformed_copies_and_memsets) {
    start();
    CUdeviceptr address = allocate(), other = allocate();
    BREAKS("invalid-argument", 1, cuMemcpyHtoD_v2(address, nullptr, 1));
    BREAKS("invalid-argument", 1, cuMemcpyHtoD_v2(address, reinterpret_cast<void *>(other), 1));
    BREAKS("misaligned", 1, cuMemsetD32Async(address + 2, 0, 1, nullptr));
    OK(cuMemcpyDtoD_v2(address + 8, address, 8));
    BREAKS("race", 0, cuMemcpyDtoD_v2(address + 8, address, 9));
}

TEST(registered_bytes_are_counted_and_no_copy_crosses_two_ranges) {
    constexpr size_t page = 4096;
    alignas(page) static char bytes[2 * page];
    start();
    CUdeviceptr address = allocate(sizeof bytes);
    OK(cuMemHostRegister_v2(bytes, page, 0));
    OK(cuMemHostRegister_v2(bytes + page, page, 0));
    CHECK_EQ(ledgerNow().registeredBytes, sizeof bytes);
    OK(cuMemcpyHtoD_v2(address, bytes, page));
    BREAKS("copy-across-ranges", CUDA_ERROR_INVALID_VALUE, cuMemcpyHtoD_v2(address, bytes, page + 1));
    BREAKS("copy-across-ranges", CUDA_ERROR_INVALID_VALUE, cuMemcpyDtoH_v2(bytes + 1, address, page));
    OK(cuMemHostUnregister(bytes));
    CHECK_EQ(ledgerNow().registeredBytes, page);
}
