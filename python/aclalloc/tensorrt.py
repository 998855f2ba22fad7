"""Memory for TensorRT 10 and later: `runtime.gpu_allocator = aclalloc.tensorrt.allocator()`."""

import functools
import sys
from types import ModuleType
from typing import Any

from ._errors import Error, UnsupportedRuntimeError
from ._immortal import immortal
from ._library import current_gpu
from ._memory import free_after_device, free_for_good, malloc, malloc_for_any_stream
from ._objects import LEGACY_STREAM
from ._runtime import require

__all__ = ["allocator"]


def allocator(tensorrt: ModuleType | None = None) -> Any:
    """The allocator for the `gpu_allocator` of any `Runtime` or `Builder`, on any GPU.

    `tensorrt` is the module in use, if that is another, such as `tensorrt_lean` or `tensorrt_rtx`.
    A request that fails is logged, and TensorRT then reports that it is out of memory.
    """
    module = require("tensorrt", (10,)) if tensorrt is None else tensorrt
    if not hasattr(module, "IGpuAsyncAllocator"):
        raise UnsupportedRuntimeError(f"{module.__name__} has no IGpuAsyncAllocator: TensorRT 10 brought it")
    # Without a GPU this raises, which the callbacks cannot.
    current_gpu()
    return _allocator_for(module.IGpuAsyncAllocator)


@functools.cache
def _allocator_for(base: Any) -> Any:
    class Allocator(base):  # type: ignore[misc]
        def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int:
            # TensorRT 10 passes the last two the other way round. The flags are 0 or 1, and as
            # streams both are the legacy one, so the larger number is the stream either way.
            return _allocate(size, alignment, max(int(flags), stream))

        def deallocate_async(self, memory: int, stream: int) -> bool:
            return _deallocate(memory, stream)

        def allocate(self, size: int, alignment: int, flags: int) -> int:
            return _allocate(size, alignment, 0)

        def deallocate(self, memory: int) -> bool:
            return _deallocate(memory, 0)

        def reallocate(self, address: int, alignment: int, new_size: int) -> int:
            """Declines, so TensorRT allocates and copies."""
            return 0

    # Engines call it for as long as they live, which may be after this module is cleared.
    return immortal(Allocator())


def _allocate(size: int, alignment: int, stream: int) -> int:
    """Returns 0 on failure: the bindings complain about the `None` that their manual asks for."""
    try:
        if stream > LEGACY_STREAM:
            address = malloc(size, current_gpu(), stream)
        else:
            # The synchronous `allocate` arrives like this, and its block may be used on any stream.
            address = malloc_for_any_stream(size, current_gpu())
    except Error:
        return 0
    if alignment and address % alignment:
        message = f"TensorRT needs an alignment of {alignment}, but the allocator gave {address:#x}"
        print(f"aclalloc: {message}", file=sys.stderr)
        _deallocate(address, stream)
        return 0
    return address


def _deallocate(address: int, stream: int) -> bool:
    """The synchronous `deallocate` arrives with no stream, and stands for `cudaFree`."""
    try:
        if stream:
            free_for_good(address or 0, stream)
        else:
            free_after_device(address or 0)
    except Error:
        return False
    return True
