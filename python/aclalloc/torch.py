"""PyTorch on CUDA."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from . import (
    _torch_allocator,
    _torch_backward,
    _torch_captures,
    _torch_ipc,
    _torch_pluggable,
    _torch_pool,
    _torch_retry,
    _torch_settings,
    _torch_shared,
    _torch_streams,
)
from ._arguments import as_stream
from ._control import memory_info
from ._errors import Error, UnsupportedRuntimeError
from ._hooks import after
from ._immortal import immortal
from ._library import checked, function
from ._objects import Stream
from ._runtime import require

__all__ = ["detach", "install", "is_installed", "mem_pool", "shared"]

_OLDEST = (2, 7)
_Module = TypeVar("_Module")

_detach = checked("aclallocTorchDetach")
_installing = threading.RLock()
_is_installed = _is_pluggable = False


def install() -> None:
    """Makes PyTorch take all its GPU memory from the pool. Call it before CUDA's first use.

    It does not start CUDA, so the process may still fork. A second call does nothing. The first call for a
    version of PyTorch compiles a shim; where that cannot be done, it warns of the features that are lost.
    """
    if not _is_installed and _torch_with_cuda().cuda.is_initialized():
        raise Error(
            "aclalloc.torch.install() comes too late: PyTorch has started CUDA already. Call it before "
            "the first use of a GPU, or use aclalloc.torch.mem_pool()"
        )
    _install()


def _install() -> None:
    """Once CUDA has started, this raises `UnsupportedRuntimeError` unless the shim can be had."""
    global _is_installed, _is_pluggable
    with _installing:
        if _is_installed:
            return
        torch, obstacle = _torch_with_cuda(), None
        _torch_settings.check()
        try:
            _torch_allocator.install(torch)
        except UnsupportedRuntimeError as error:
            if torch.cuda.is_initialized():
                raise
            _torch_pluggable.install(torch)
            _is_pluggable, obstacle = True, error
        _torch_ipc.send_with(torch, _receive)
        _torch_streams.watch(torch)
        _torch_captures.watch(torch)
        _torch_backward.watch(torch)
        _torch_settings.apply_at_start(torch)
        _show_limit(torch)
        _is_installed = True
    if obstacle is not None:
        message = f"aclalloc serves PyTorch as a pluggable allocator, since {obstacle}. That loses {_torch_pluggable.LOST}"
        warnings.warn(message, stacklevel=3)


def _receive(rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Rebuilds a CUDA tensor from another process's pool, which PyTorch's own allocator cannot map."""
    _install()
    return rebuild(*arguments)


def is_installed() -> bool:
    """Whether `install()` has succeeded in this process."""
    return _is_installed


def mem_pool(**options: Any) -> Any:
    """A `torch.cuda.MemPool` whose segments come from the pool, for `torch.cuda.use_mem_pool`.

    PyTorch's own allocator stays in charge, with its statistics and snapshots. Each tag gets segments of
    its own. `options` go to `MemPool`.
    """
    torch = _torch_with_cuda()
    if _is_pluggable:
        raise Error("aclalloc serves PyTorch as a pluggable allocator, under which no MemPool works")
    torch.cuda.init()
    if _is_installed:
        return torch.cuda.MemPool(**options)
    _trim_with_pytorchs_cache(torch)
    # A free may return before the driver has the memory only if PyTorch's next request can wait for it.
    free = (
        "aclallocTorchFreeSegment" if _torch_retry.reaches_the_pool(torch) else "aclallocTorchReleaseSegment"
    )
    return _torch_pool.new_pool(torch, _segment_allocator(torch, free), options)


def shared(key: str, loader: Callable[[], _Module]) -> _Module:
    """The module that `loader` returns, with one read-only copy of its tensors for the whole group.

    The loader runs in the first process only, and the others wait for it. Its result must be picklable, and may
    have tensors on the CPU and on GPUs. Each process gets those of the current GPU on its own current GPU, and
    the loader runs once for each card. It needs the setting `group`, but not `install()`.
    """
    return _torch_shared.shared(require("torch", _OLDEST), key, loader)  # type: ignore[no-any-return]


def detach(stream: Stream) -> None:
    """Says that a `torch.cuda.ExternalStream`, or its handle, is about to be destroyed.

    It is never needed, but lets PyTorch's freed memory move between streams again.
    """
    _detach(as_stream(stream))


def _torch_with_cuda() -> Any:
    torch = require("torch", _OLDEST)
    if torch.version.cuda is None:
        raise UnsupportedRuntimeError(
            f"PyTorch {torch.__version__} was built without CUDA; aclalloc.torch_cpu serves its CPU tensors"
        )
    return torch


def _show_limit(torch: Any) -> None:
    """`torch.cuda.mem_get_info` asks the CUDA runtime and not the allocator."""
    runtime = torch._C._cudart
    of_the_card = runtime.cudaMemGetInfo

    @functools.wraps(of_the_card)
    def within_limit(device: int) -> tuple[int, int]:
        # This checks the device, and starts its context.
        of_the_card(device)
        free, total = memory_info(device)
        return free, total

    runtime.cudaMemGetInfo = within_limit
    if _is_pluggable and hasattr(torch._C, "_accelerator_getMemoryInfo"):
        torch._C._accelerator_getMemoryInfo = torch.cuda.mem_get_info


@functools.cache
def _trim_with_pytorchs_cache(torch: Any) -> None:
    """PyTorch's own allocator calls no hook of a `MemPool` when it empties its cache or runs out."""

    def trim(*_arguments: Any) -> None:
        # PyTorch frees nothing during a capture either, and the library may not know of this one.
        if not torch.cuda.is_current_stream_capturing():
            function("aclallocTorchEmptyCache")()

    after(torch._C, "_cuda_emptyCache", trim)
    after(torch._C, "_accelerator_emptyCache", trim)
    torch._C._cuda_attach_out_of_memory_observer(trim)


@functools.cache
def _segment_allocator(torch: Any, free: str) -> Any:
    # Some versions of PyTorch abort if it dies before its pools.
    return immortal(_torch_pluggable.of_functions(torch, "aclallocTorchAllocSegment", free).allocator())
