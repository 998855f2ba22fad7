// Several processes on the same cards.
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixtures.hpp"

namespace {

constexpr int asDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// A card of four granules, and a second process on it that sends a descriptor and then stops.
class Neighbour {
  public:
    explicit Neighbour(const std::function<int()> &body) {
        CHECK(mkdtemp(folder_));
        fakeCudaSet("shared", folder_);
        fakeCudaSet("capacity", "8MiB");
        int ends[2];
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        char byte = 0;
        iovec data{&byte, 1};
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof file)] = {};
        msghdr message{nullptr, 0, &data, 1, control, sizeof control, 0};
        cmsghdr *rights = CMSG_FIRSTHDR(&message);
        if ((process_ = fork()) == 0) {
            file = body();
            *rights = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
            memcpy(CMSG_DATA(rights), &file, sizeof file);
            CHECK_EQ(sendmsg(ends[1], &message, 0), 1);
            raise(SIGSTOP);
        }
        close(ends[1]);
        CHECK_EQ(recvmsg(ends[0], &message, 0), 1);
        memcpy(&file, CMSG_DATA(rights), sizeof file);
    }

    ~Neighbour() { removeFolder(); }
    void removeFolder() { std::filesystem::remove_all(folder_); }

    void die() {
        OK(kill(process_, SIGKILL));
        CHECK_EQ(waitpid(process_, nullptr, 0), process_);
    }

    int file = -1;

  private:
    char folder_[32] = "/tmp/fake-cuda-XXXXXX";
    pid_t process_;
};

size_t freeGranules() {
    size_t bytes;
    OK(cuMemGetInfo_v2(&bytes, nullptr));
    return bytes / granule;
}

MemoryHandle createExportable() {
    CUmemAllocationProp properties = propertiesOn(0);
    properties.requestedHandleTypes = asDescriptor;
    MemoryHandle handle;
    OK(cuMemCreate(&handle, granule, &properties, 0));
    return handle;
}

int exportSevens() {
    start();
    MemoryHandle handle = createExportable();
    CUdeviceptr address = reserve(1);
    mapUsable(address, handle);
    OK(fillOn(nullptr, address, 7));
    OK(cuCtxSynchronize());
    int file;
    OK(cuMemExportToShareableHandle(&file, handle, asDescriptor, 0));
    return file;
}

MemoryHandle importFrom(int file) {
    MemoryHandle handle;
    OK(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void *>(intptr_t{file}),
                                      asDescriptor));
    return handle;
}

} // namespace

TEST(processes_have_one_capacity_and_get_a_dead_ones_memory_back) {
    Neighbour neighbour([] { return start(), createHandle(3), STDERR_FILENO; });
    start();
    CUdeviceptr address;
    CHECK_EQ(freeGranules(), 1);
    CHECK_EQ(cuMemAlloc_v2(&address, 2 * granule), CUDA_ERROR_OUT_OF_MEMORY);
    createHandle(4, 1);
    neighbour.die();
    OK(cuMemAlloc_v2(&address, 4 * granule));
    CHECK_EQ(freeGranules(), 0);
}

TEST(exported_memory_counts_once_until_its_last_holder_lets_go) {
    Neighbour neighbour(exportSevens);
    start();
    CHECK_EQ(freeGranules(), 3);
    neighbour.die();
    CHECK_EQ(freeGranules(), 3);
    MemoryHandle handle = importFrom(neighbour.file);
    OK(close(neighbour.file));
    CUdeviceptr address = reserve(1);
    mapUsable(address, handle);
    OK(cuMemRelease(handle));
    CHECK(peek(address) == 7 && freeGranules() == 3);
    OK(cuMemUnmap(address, granule));
    CHECK_EQ(freeGranules(), 4);
}

TEST(an_importer_finds_the_card_under_its_own_number_and_can_map_it_read_only) {
    Neighbour neighbour(exportSevens);
    neighbour.die();
    fakeCudaSet("first_card", "1");
    start(1);
    CUuuid uuid;
    OK(cuDeviceGetUuid_v2(&uuid, 1));
    CHECK_EQ(uuid.bytes[0], 1);
    MemoryHandle handle = importFrom(neighbour.file);
    CUmemAllocationProp properties;
    OK(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    CHECK_EQ(properties.location.id, 1);
    CUdeviceptr address = reserve(1);
    OK(cuMemMap(address, granule, 0, handle, 0));
    OK(grantAccess(address, 1, 1, CU_MEM_ACCESS_FLAGS_PROT_READ));
    unsigned char seen = 0;
    OK(cuMemcpyDtoH_v2(&seen, address, 1));
    CHECK_EQ(seen, 7);
    neighbour.removeFolder(); // the next line may end the process
    BREAKS("forbidden-access", 700, fillOn(nullptr, address));
}

TEST(an_exportable_handle_costs_no_descriptor_and_needs_the_devices_support) {
    start();
    int next = dup(STDERR_FILENO);
    OK(close(next));
    CUdeviceptr address = reserve(1);
    mapUsable(address, createExportable());
    peek(address);
    CHECK_EQ(dup(STDERR_FILENO), next);
    fakeCudaSet("export", "off");
    CUmemAllocationProp properties = propertiesOn(0);
    properties.requestedHandleTypes = asDescriptor;
    MemoryHandle handle;
    CHECK_EQ(cuMemCreate(&handle, granule, &properties, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST(a_legacy_handle_opens_an_allocation_in_another_process_only) {
    Neighbour neighbour([] {
        start();
        CUdeviceptr address = allocate(), opened;
        OK(cuMemsetD8_v2(address, 7, 64));
        OK(cuCtxSynchronize());
        CUipcMemHandle handle;
        CHECK_EQ(cuIpcGetMemHandle(&handle, mappedGranule()), CUDA_ERROR_INVALID_VALUE);
        OK(cuIpcGetMemHandle(&handle, address));
        CHECK_EQ(cuIpcOpenMemHandle_v2(&opened, handle, 1), CUDA_ERROR_INVALID_CONTEXT);
        int ends[2];
        OK(pipe(ends));
        CHECK_EQ(write(ends[1], &handle, sizeof handle), sizeof handle);
        return ends[0];
    });
    start();
    CUipcMemHandle handle;
    CHECK_EQ(read(neighbour.file, &handle, sizeof handle), sizeof handle);
    CUdeviceptr first, second;
    OK(cuIpcOpenMemHandle_v2(&first, handle, 1));
    OK(cuIpcOpenMemHandle_v2(&second, handle, 1));
    OK(cuIpcCloseMemHandle(second));
    CHECK(first == second && peek(first) == 7);
    OK(cuIpcCloseMemHandle(first));
    neighbour.die();
    CHECK_EQ(cuIpcOpenMemHandle_v2(&first, handle, 1), CUDA_ERROR_INVALID_VALUE);
    neighbour.removeFolder();
    BREAKS("bad-handle", 1, cuIpcCloseMemHandle(first));
}
