"""PyTorch's pluggable allocator, which needs no compiler but loses features."""

from typing import Any

from . import _torch_stats
from ._errors import Error, UnsupportedRuntimeError
from ._library import address_of, library_path

LOST = (
    "memory snapshots and history, MemPool, cudnn.benchmark, torch.compile's CUDA graphs, out-of-memory "
    "observers, the profiler's memory figures, sending CUDA tensors to other processes, and copies between "
    "GPUs without peer access unless vmm=off"
)
_HOOKS = {
    "set_init_fn": "aclallocTorchInit",
    "set_reset_fn": "aclallocTorchEmptyCache",
    "set_base_alloc_fn": "aclallocTorchGetBase",
    "set_record_stream_fn": "aclallocTorchRecordStream",
    "set_begin_allocate_to_pool": "aclallocTorchBeginCapture",
    "set_end_allocate_to_pool_fn": "aclallocTorchEndCapture",
    "set_release_pool": "aclallocTorchReleaseGraphPool",
    "set_memory_fraction_fn": "aclallocTorchSetMemoryFraction",
}


def install(torch: Any) -> None:
    allocator = of_functions(torch, "aclallocTorchAlloc", "aclallocTorchFree")
    for setter, hook in _HOOKS.items():
        if not hasattr(allocator.allocator(), setter):
            raise UnsupportedRuntimeError(f"the allocator of PyTorch {torch.__version__} has no {setter}")
        getattr(allocator.allocator(), setter)(address_of(hook))
    try:
        torch.cuda.memory.change_current_allocator(allocator)
    except RuntimeError as error:
        raise Error(
            "aclalloc.torch.install() comes too late: PyTorch has started its own allocator, or was "
            "given another. Call it first"
        ) from error
    _torch_stats.take_over(torch)


def of_functions(torch: Any, alloc: str, free: str) -> Any:
    # Looking a name up first explains a library that is too old to have it.
    address_of(alloc)
    return torch.cuda.memory.CUDAPluggableAllocator(str(library_path()), alloc, free)
