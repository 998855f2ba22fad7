"""CuPy."""

import _thread
import contextlib
import functools
import importlib
import threading
import weakref
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Any

from . import _cupy_native, _cupy_streams
from ._arguments import as_size
from ._control import trim
from ._errors import Error, OutOfMemoryError
from ._garbage import collect
from ._library import function, last_error
from ._memory import free_on_own_stream, malloc_for_runtime
from ._objects import cupys_default_stream
from ._runtime import require
from ._streams import CUPY

__all__ = ["allocate", "install"]


def allocate(size: int, /) -> Any:
    """A `MemoryPointer` for work on CuPy's current stream. `cupy.cuda.using_allocator` takes this."""
    return _allocator()(size)


def install() -> None:
    """Makes CuPy's new arrays take their memory from the pool. Existing arrays keep theirs.

    The first call on a machine compiles a small shim. With no C compiler, allocations take longer.
    """
    global allocate
    cupy = _cupy()
    # That spares each request a Python frame.
    allocate = _allocator()
    cupy.cuda.set_allocator(allocate)
    if not isinstance(cupy._default_memory_pool, _DefaultPool):
        cupy._default_memory_pool = _DefaultPool(cupy._default_memory_pool)


@functools.cache
def _allocator() -> Callable[[int], Any]:
    return _cupy_native.allocator(_cupy().cuda, _recover, _free_elsewhere) or _allocate_in_python


def _allocate_in_python(size: int) -> Any:
    cuda = _cupy().cuda
    device, block = cuda.runtime.getDevice(), c_void_p()
    size, handle = as_size(size, "size"), cuda.get_current_stream().ptr or cupys_default_stream()
    code = function("aclallocMallocForRuntime")(byref(block), size, CUPY, device, handle)
    address = _recover(size, device, handle, code) if code else block.value or 0
    # The garbage collector does not track this type. So the finalizer runs only once the memory is
    # gone, and not before the `__del__` methods of a cycle, which may still use the array.
    owner = _numpy().empty(0)
    # At exit, handlers that run later may still use the array.
    weakref.finalize(owner, _release, address, _THIS_THREAD.id).atexit = False  # type: ignore[misc]
    return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, device), 0)


class _DefaultPool:
    """CuPy's own pool, whose `free_all_blocks` is how programs give memory back to the driver."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_own"), name)

    def free_all_blocks(self, *arguments: Any, **options: Any) -> None:
        self._own.free_all_blocks(*arguments, **options)
        trim(_cupy().cuda.runtime.getDevice())


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # A new thread often gets the `get_ident` of one that has ended. Cached, as it is a system call.
        self.id = threading.get_native_id()


_THIS_THREAD = _ThisThread()


def _recover(size: int, device: int, handle: int, code: int) -> int:
    """Follows a request that has failed with `code`."""
    if not isinstance(failure := last_error(code), OutOfMemoryError):
        raise failure
    # Programs count on this from CuPy's own pool, which may also hold memory from before `install`.
    collect()
    _cupy().get_default_memory_pool().free_all_blocks()
    try:
        return malloc_for_runtime(size, CUPY, device, handle)
    except OutOfMemoryError as error:
        raise _out_of_memory_type()(size, str(error)) from None


def _release(address: int, allocating_thread: int) -> None:
    (_free if allocating_thread == _THIS_THREAD.id else _free_elsewhere)(address)


def _free_elsewhere(address: int) -> None:
    if isinstance(threading.current_thread(), threading._DummyThread):
        # Python did not start this thread. It may be in a stream's callback, which must not call CUDA.
        _thread.start_new_thread(_free, (address,))
    else:
        _free(address)


def _free(address: int) -> None:
    # The library has logged the failure, and the garbage collector could do nothing about it.
    with contextlib.suppress(Error):
        free_on_own_stream(address)


@functools.cache
def _numpy() -> Any:
    return importlib.import_module("numpy")


@functools.cache
def _cupy() -> Any:
    cupy = require("cupy", (12, 0))
    _cupy_streams.watch(cupy.cuda)
    return cupy


@functools.cache
def _out_of_memory_type() -> Any:
    class PoolOutOfMemoryError(_cupy().cuda.memory.OutOfMemoryError):  # type: ignore[misc]
        """CuPy's own error, with the pool's explanation."""

        def __init__(self, size: int, message: str) -> None:
            super().__init__(size, 0)
            self.args = (message,)

        def __reduce__(self) -> tuple[Any, ...]:
            return MemoryError, self.args

    return PoolOutOfMemoryError
