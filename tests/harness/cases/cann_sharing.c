/* CANN's sharing between processes, with no group. */
#include <signal.h>

#include "device.h"
#include "driver.h"
#include "gate.h"
#include "partner.h"

#define REFUSED(call, cause) FAILS(call, ACL_ERROR_RT_PARAM_INVALID, cause)

enum { KEY_ROOM = 65, SIZE = 3000, OFFSET = 512, ANY_PROCESS = 1 };

static const aclrtPhysicalMemProp onDevice = {.memAttr = ACL_HBM_MEM_NORMAL,
                                              .location = {0, ACL_MEM_LOCATION_TYPE_DEVICE}};

static void tellPid(Partner exporter) {
    int32_t pid;
    OK(aclrtDeviceGetBareTgid(&pid));
    tell(exporter, &pid, sizeof pid);
}

static void *mapped(aclrtDrvMemHandle handle) {
    void *address;
    OK(aclrtReserveMemAddress(&address, GRANULE, 0, NULL, 0));
    OK(aclrtMapMem(address, GRANULE, 0, handle, 0));
    return address;
}

static aclrtDrvMemHandle newHandle(void) {
    aclrtDrvMemHandle handle;
    useDevice(0);
    OK(aclrtMallocPhysical(&handle, GRANULE, &onDevice, 0));
    return handle;
}

static void importByKeyOnceAdmitted(Partner exporter) {
    char key[KEY_ROOM], *buffer, *again;
    aclrtStream stream = newStream();
    hear(exporter, key, sizeof key);
    REFUSED(aclrtIpcMemImportByKey((void **)&buffer, key, 0), "not on the list");
    REFUSED(aclrtIpcMemSetImportPid(key, &(int32_t){1}, 1), "has not exported");
    tellPid(exporter);
    meet(exporter);
    OK(aclrtIpcMemImportByKey((void **)&buffer, key, 0));
    OK(aclrtIpcMemImportByKey((void **)&again, key, 0));
    OK(aclrtIpcMemClose(key));
    CHECK_EQ(again, buffer);
    CHECK_BYTES(buffer, SIZE, 5, stream);
    REFUSED(aclrtMemset(buffer, SIZE + 1, 0, SIZE + 1), "past the end");
    REFUSED(aclrtFree(buffer), "did not come from");
    holdStreamBriefly(stream);
    fill(buffer, SIZE, 6, stream);
    OK(aclrtIpcMemClose(key));
    REFUSED(aclrtIpcMemClose(key), "not open");
    meet(exporter);
    meet(exporter);
    REFUSED(aclrtIpcMemImportByKey((void **)&buffer, key, 0), "no longer");
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().mappings, 0);
}

TEST(a_key_shares_part_of_a_buffer_with_the_listed_processes) {
    shareCard(NULL);
    Partner importer = startPartner(importByKeyOnceAdmitted);
    aclrtStream stream = newStream();
    char key[KEY_ROOM], *buffer = deviceBuffer(MiB);
    int32_t pids[2] = {1};
    fill(buffer, MiB, 4, stream);
    fill(buffer + OFFSET, SIZE, 5, stream);
    OK(aclrtIpcMemGetExportKey(buffer + OFFSET, SIZE, key, sizeof key, 0));
    OK(aclrtIpcMemSetImportPid(key, pids, 1));
    finish(stream);
    tell(importer, key, sizeof key);
    hear(importer, &pids[1], sizeof *pids);
    OK(aclrtIpcMemSetImportPid(key, pids, 2));
    meet(importer);
    meet(importer);
    CHECK_BYTES(buffer, OFFSET, 4, stream);
    CHECK_BYTES(buffer + OFFSET, SIZE, 6, stream);
    CHECK_BYTES(buffer + OFFSET + SIZE, MiB - OFFSET - SIZE, 4, stream);
    OK(aclrtIpcMemClose(key));
    OK(aclrtFree(buffer));
    meet(importer);
    awaitPartner(importer);
}

static void exportThreeKeys(Partner importer) {
    aclrtStream stream = newStream();
    char keys[3][KEY_ROOM];
    void *buffers[] = {deviceBuffer(MiB), deviceBuffer(MiB)};
    fill(buffers[0], MiB, 7, stream);
    finish(stream);
    for (int i = 0; i < 3; ++i)
        OK(aclrtIpcMemGetExportKey(buffers[i == 2], MiB, keys[i], KEY_ROOM, ANY_PROCESS));
    OK(aclrtFree(buffers[1]));
    tell(importer, keys, sizeof keys);
    meet(importer);
}

TEST_WITH(a_key_ends_with_its_buffer_or_its_process, .only = ON_HOST | ON_FAKE) {
    shareCard(NULL);
    Partner exporter = startPartner(exportThreeKeys);
    char keys[3][KEY_ROOM];
    void *buffer;
    hear(exporter, keys, sizeof keys);
    FAILS(aclrtIpcMemImportByKey(&buffer, keys[0], 0), ACL_ERROR_RT_CONTEXT_NULL, "context");
    /* On two devices, the flag opens the path between them. */
    useDevice(runningOn(ON_FAKE));
    aclrtStream stream = newStream();
    OK(aclrtIpcMemImportByKey(&buffer, keys[0], ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS));
    CHECK_BYTES(buffer, MiB, 7, stream);
    OK(aclrtIpcMemClose(keys[0]));
    REFUSED(aclrtIpcMemImportByKey(&buffer, keys[2], 0), "freed");
    haltPartner(exporter, SIGKILL);
    REFUSED(aclrtIpcMemImportByKey(&buffer, keys[1], 0), "has ended");
}

/* A key for a whole buffer of sevens, and one for a part of it. */
static void exportWholeAndPart(Partner importer) {
    aclrtStream stream = newStream();
    char keys[2][KEY_ROOM], *buffer = deviceBuffer(MiB);
    fill(buffer, MiB, 7, stream);
    finish(stream);
    OK(aclrtIpcMemGetExportKey(buffer, MiB, keys[0], KEY_ROOM, ANY_PROCESS));
    OK(aclrtIpcMemGetExportKey(buffer + OFFSET, SIZE, keys[1], KEY_ROOM, ANY_PROCESS));
    tell(importer, keys, sizeof keys);
    meet(importer);
}

static Partner startExporterOf(char keys[2][KEY_ROOM]) {
    shareCard(NULL);
    Partner exporter = startPartner(exportWholeAndPart);
    hear(exporter, keys, 2 * KEY_ROOM);
    return exporter;
}

static char *imported(const char *key, uint64_t flags) {
    void *address;
    OK(aclrtIpcMemImportByKey(&address, key, flags));
    return address;
}

TEST(a_key_for_a_part_takes_nothing_from_that_for_the_whole) {
    char keys[2][KEY_ROOM];
    Partner exporter = startExporterOf(keys);
    aclrtStream stream = newStream();
    char *whole = imported(keys[0], 0), *part = imported(keys[1], 0);
    CHECK_BYTES(whole + OFFSET, MiB - OFFSET, 7, stream);
    OK(aclrtIpcMemClose(keys[0]));
    CHECK_BYTES(part, SIZE, 7, stream);
    OK(aclrtIpcMemClose(keys[1]));
    meet(exporter);
}

TEST_WITH(an_open_key_is_imported_for_a_second_device, .only = ON_FAKE) {
    char keys[2][KEY_ROOM];
    Partner exporter = startExporterOf(keys);
    useDevice(0);
    imported(keys[0], 0);
    useDevice(1);
    CHECK_BYTES(imported(keys[0], ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS), MiB, 7, newStream());
    meet(exporter);
}

TEST_WITH(a_key_is_imported_afresh_after_a_reset, .only = ON_CUDA) {
    char keys[2][KEY_ROOM];
    Partner exporter = startExporterOf(keys);
    useDevice(0);
    imported(keys[0], 0);
    OK(CU(cuDevicePrimaryCtxReset_v2)(0));
    useDevice(0);
    aclrtStream stream = newStream();
    fill(deviceBuffer(MiB), MiB, 1, stream);
    CHECK_BYTES(imported(keys[0], 0), MiB, 7, stream);
    OK(aclrtIpcMemClose(keys[0]));
    OK(aclrtIpcMemClose(keys[0]));
    meet(exporter);
}

TEST_WITH(a_free_that_fails_leaves_the_key_open, .only = ON_FAKE) {
    aclrtStream stream = newStream();
    char key[KEY_ROOM], *buffer = deviceBuffer(KiB);
    OK(aclrtIpcMemGetExportKey(buffer, KiB, key, KEY_ROOM, 0));
    Gate *gate = holdStream(stream); /* a free needs an event only behind work */
    CU(fakeCudaFailCall)("cuEventRecord", 1, CUDA_ERROR_UNKNOWN, true);
    CHECK_NE(aclrtFree(buffer), ACL_SUCCESS);
    CU(fakeCudaClearFailures)();
    openGate(gate);
    CHECK_EQ(imported(key, 0), buffer);
}

static void exportHandleOnceAsked(Partner importer) {
    aclrtDrvMemHandle handle = newHandle(), own;
    aclrtStream stream = newStream();
    void *first = mapped(handle), *second = mapped(handle);
    uint64_t token;
    int32_t pid;
    holdStreamBriefly(stream);
    fill(first, GRANULE, 8, stream);
    OK(aclrtMemExportToShareableHandle(handle, ACL_MEM_HANDLE_TYPE_NONE, 0, &token));
    REFUSED(aclrtMemExportToShareableHandle(handle, ACL_MEM_HANDLE_TYPE_NONE, 0, &token), "once");
    REFUSED(aclrtMemImportFromShareableHandle(token, 0, &own), "other processes");
    finish(stream);
    tell(importer, &token, sizeof token);
    hear(importer, &pid, sizeof pid);
    OK(aclrtMemSetPidToShareableHandle(token, &pid, 1));
    meet(importer);
    meet(importer);
    CHECK_BYTES(first, GRANULE, 9, stream);
    CHECK_BYTES(second, GRANULE, 9, stream);
    OK(aclrtUnmapMem(first));
    OK(aclrtUnmapMem(second));
    OK(aclrtFreePhysical(handle));
    meet(importer);
    meet(importer);
}

TEST(a_handle_is_shared_with_the_listed_processes_and_outlives_its_exporter) {
    shareCard(NULL);
    Partner exporter = startPartner(exportHandleOnceAsked);
    aclrtStream stream = newStream();
    aclrtDrvMemHandle handle, late;
    aclrtPhysicalMemProp properties;
    uint64_t token;
    hear(exporter, &token, sizeof token);
    CHECK((int64_t)token > 0);
    REFUSED(aclrtMemImportFromShareableHandle(token, 0, &handle), "not on the list");
    tellPid(exporter);
    meet(exporter);
    OK(aclrtMemImportFromShareableHandle(token, 0, &handle));
    OK(aclrtMemGetAllocationPropertiesFromHandle(handle, &properties));
    CHECK_EQ(properties.memAttr, onDevice.memAttr);
    CHECK_EQ(properties.location.type, onDevice.location.type);
    void *address = mapped(handle);
    CHECK_BYTES(address, GRANULE, 8, stream);
    fill(address, GRANULE, 9, stream);
    OK(aclrtUnmapMem(address));
    meet(exporter);
    meet(exporter);
    REFUSED(aclrtMemImportFromShareableHandle(token, 0, &late), "freed");
    meet(exporter);
    awaitPartner(exporter);
    CHECK_BYTES(mapped(handle), GRANULE, 9, stream);
}

static void importFabricHandle(Partner exporter) {
    aclrtMemFabricHandle shareable;
    aclrtDrvMemHandle handle;
    aclrtStream stream = newStream();
    tellPid(exporter);
    hear(exporter, &shareable, sizeof shareable);
    OK(aclrtMemImportFromShareableHandleV2(&shareable, ACL_MEM_SHARE_HANDLE_TYPE_FABRIC, 0, &handle));
    CHECK_BYTES(mapped(handle), GRANULE, 3, stream);
}

TEST(a_retained_handle_needs_one_more_free_and_can_be_exported) {
    shareCard(NULL);
    Partner importer = startPartner(importFabricHandle);
    aclrtDrvMemHandle handle = newHandle(), retained;
    aclrtMemFabricHandle shareable;
    aclrtStream stream = newStream();
    char *address = mapped(handle);
    int32_t pid;
    fill(address, GRANULE, 3, stream);
    finish(stream);
    REFUSED(aclrtMemRetainAllocationHandle(address + 64, &retained), "no mapping");
    OK(aclrtMemRetainAllocationHandle(address, &retained));
    CHECK_EQ(retained, handle);
    OK(aclrtFreePhysical(handle));
    OK(aclrtFreePhysical(handle));
    FAILS(aclrtFreePhysical(handle), ACL_ERROR_RT_INVALID_HANDLE, "not a live");
    OK(aclrtMemRetainAllocationHandle(address, &retained));
    OK(aclrtMemExportToShareableHandleV2(retained, 0, ACL_MEM_SHARE_HANDLE_TYPE_FABRIC, &shareable));
    hear(importer, &pid, sizeof pid);
    OK(aclrtMemSetPidToShareableHandleV2(&shareable, ACL_MEM_SHARE_HANDLE_TYPE_FABRIC, &pid, 1));
    tell(importer, &shareable, sizeof shareable);
    awaitPartner(importer);
    OK(aclrtUnmapMem(address));
    OK(aclrtFreePhysical(retained));
    if (runningOn(ON_FAKE)) CHECK_EQ(fakeLedger().handles, 0);
}

TEST(bad_arguments_are_named) {
    aclrtDrvMemHandle handle = newHandle();
    char key[KEY_ROOM], *buffer = deviceBuffer(KiB);
    void *address;
    uint64_t token;
    INVALID(aclrtDeviceGetBareTgid(NULL), "pid");
    INVALID(aclrtIpcMemGetExportKey(NULL, KiB, key, KEY_ROOM, 0), "devPtr");
    INVALID(aclrtIpcMemGetExportKey(buffer, 0, key, KEY_ROOM, 0), "size");
    INVALID(aclrtIpcMemGetExportKey(buffer, KiB, key, KEY_ROOM - 1, 0), "65");
    INVALID(aclrtIpcMemGetExportKey(buffer, KiB, key, KEY_ROOM, 2), "flags");
    REFUSED(aclrtIpcMemGetExportKey(buffer, MiB, key, KEY_ROOM, 0), "one allocation");
    REFUSED(aclrtIpcMemGetExportKey(pinnedBuffer(KiB), KiB, key, KEY_ROOM, 0), "aclrtMalloc");
    REFUSED(aclrtIpcMemImportByKey(&address, "../\033[2J", 0), "\"../\\u{1b}[2J\" is no key");
    REFUSED(aclrtIpcMemImportByKey(&address, "aclalloc_0000000000000001", 0), "never exported");
    INVALID(aclrtIpcMemClose(NULL), "key");
    INVALID(aclrtMemExportToShareableHandle(handle, ACL_MEM_HANDLE_TYPE_POSIX, 0, &token), "handleType");
    INVALID(aclrtMemExportToShareableHandleV2(handle, 0, 3, &token), "shareType");
    REFUSED(aclrtMemImportFromShareableHandle(12345, 0, &handle), "never exported");
    FAILS(aclrtMemImportFromShareableHandle(12345, 99, &handle), ACL_ERROR_RT_INVALID_DEVICEID, "99");

    OK(aclrtIpcMemGetExportKey(buffer, KiB, key, KEY_ROOM, 0));
    INVALID(aclrtIpcMemSetImportPid(key, NULL, 1), "pid");
    INVALID(aclrtIpcMemSetImportPid(key, &(int32_t){1}, 0), "num");
    OK(aclrtIpcMemImportByKey(&address, key, 0));
    CHECK_EQ(address, buffer);
}

TEST_WITH(a_device_that_cannot_export_says_so_and_works_otherwise, .only = ON_FAKE,
          .environment = "FAKE_CUDA_EXPORT=off") {
    uint64_t token;
    aclrtDrvMemHandle handle = newHandle();
    allocate(MiB, attachedStream(NULL));
    FAILS(aclrtMemExportToShareableHandle(handle, ACL_MEM_HANDLE_TYPE_NONE, 0, &token),
          ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "cannot share");
}
