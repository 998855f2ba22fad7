// Enough of cuBLAS for PyTorch to make a handle and give it a workspace, which a test can then look for.
#include <cstddef>

#define ACCEPT(name)                                                                               \
    int name() { return 0; }

extern "C" {

void *bridgeLatestWorkspace;

int cublasCreate_v2(void **handle) {
    *handle = new char;
    return 0;
}

int cublasSetWorkspace_v2(void *, void *workspace, std::size_t) {
    if (workspace) bridgeLatestWorkspace = workspace;
    return 0;
}

ACCEPT(cublasDestroy_v2)
ACCEPT(cublasSetStream_v2)
ACCEPT(cublasSetMathMode)
ACCEPT(cublasSetSmCountTarget)

} // extern "C"
