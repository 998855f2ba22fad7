"""Numba. `NUMBA_CUDA_MEMORY_MANAGER=aclalloc.numba` does the same as `install()`.

Numba does not say which stream will use a block. So, like the driver's own allocator, an allocation
waits for the default stream, and a freed block for all of the device's work. Numba gathers the frees into batches.
"""

import contextlib
import ctypes
import functools
import sys
import weakref
from typing import Any

from . import _streams
from ._control import trim
from ._errors import Error, OutOfMemoryError
from ._hooks import after
from ._memory import free_after_device, malloc_for_any_stream, wait_for_device
from ._objects import PER_THREAD_STREAM
from ._runtime import require

__all__ = ["flush", "install"]

_OLDEST = (0, 59)
_CUDA_ERROR_OUT_OF_MEMORY = 2


def install() -> None:
    """Makes Numba take its device arrays from the pool. Call it before Numba's first use of a GPU."""
    cuda, manager = _cuda(), _manager_type()
    if any(not isinstance(context.memory_manager, manager) for context in _contexts()):
        raise Error(
            "aclalloc.numba.install() comes too late: Numba has a context already, which keeps its own "
            "allocator. Call it before the first use of a GPU"
        )
    cuda.set_memory_manager(manager)


def flush() -> None:
    """Waits for the device and frees now what Numba has put off, so that other runtimes can use it."""
    for context in _contexts() if "numba.cuda" in sys.modules else ():
        if isinstance(context.memory_manager, _manager_type()):
            context.memory_manager.deallocations.clear()
            # During a capture this cannot wait, and the blocks stay pending.
            with contextlib.suppress(Error):
                wait_for_device(int(context.device.id))


def __getattr__(name: str) -> Any:
    if name == "_numba_memory_manager":
        return _manager_type()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@functools.cache
def _cuda() -> Any:
    require("numba", _OLDEST)
    return require("numba.cuda", ())


def _contexts() -> list[Any]:
    """Those that exist, without starting the driver."""
    devices = _cuda().cudadrv.driver.driver.devices.values()
    return [device.primary_context for device in devices if device.primary_context is not None]


def _note_stream(stream: Any, *_arguments: Any, **_options: Any) -> None:
    """Numba's kernels also read PyTorch's and CuPy's arrays."""
    if int(stream) > PER_THREAD_STREAM:
        _streams.note_use(int(stream))


@functools.cache
def _manager_type() -> Any:
    cuda = _cuda()
    driver = cuda.cudadrv.driver
    after(driver.Stream, "__init__", _note_stream)

    class PoolManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc,name-defined]
        interface_version = 1

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            # By a key of their own, since an array may outlive a reset, and its address come back.
            self._addresses: dict[object, int] = {}

        def initialize(self) -> None:
            if not self.deallocations.memory_capacity:
                self.deallocations.memory_capacity = self.get_memory_info().total

        def get_memory_info(self) -> Any:
            return cuda.MemoryInfo(*driver.driver.cuMemGetInfo())

        def memalloc(self, size: int) -> Any:
            # Numba cannot wrap NULL.
            key, address = object(), self._attempt_allocation(lambda: self._allocate(max(size, 1)))
            self._addresses[key] = address
            put_off = functools.partial(self.deallocations.add_item, self._free, key, size)
            return cuda.MemoryPointer(
                weakref.proxy(self.context), ctypes.c_void_p(address), size, finalizer=put_off
            )

        def reset(self) -> None:
            """Programs call `close()` to empty the card, and the pool's pages would outlast it."""
            for key in list(self._addresses):
                self._free(key)
            super().reset()
            # A broken context is a reason to close it.
            with contextlib.suppress(Error):
                trim(int(self.context.device.id))

        def _allocate(self, size: int) -> int:
            try:
                return malloc_for_any_stream(size, int(self.context.device.id))
            except OutOfMemoryError as error:
                raise driver.CudaAPIError(_CUDA_ERROR_OUT_OF_MEMORY, str(error)) from None

        def _free(self, key: object) -> None:
            # Only a block that a reset of the device has destroyed is refused.
            with contextlib.suppress(Error):
                free_after_device(self._addresses.pop(key, 0))

    return PoolManager
