"""Has PyTorch's own allocator choose a pool by the tag in scope, which its Python interface cannot."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_bool, c_int, c_uint32, c_ulonglong, c_void_p
from pathlib import Path
from typing import Any

from . import _shim
from ._errors import UnsupportedRuntimeError
from ._library import address_of

Route = Callable[[int, int, int, int, bool], bool]
"""Takes the device, the two numbers of the pool, the tag's number, and whether to leave capturing streams alone."""

_CURRENT_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
# The pluggable allocator has the same virtual functions, and exports them. The name vouches for the type.
_PLUGGABLE = "N5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"
_BEGIN = f"_Z{_PLUGGABLE}19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE"
_VIRTUAL_TABLE = f"_ZTV{_PLUGGABLE}E"
_TABLE_HEADER_WORDS, _MOST_VIRTUAL_FUNCTIONS = 2, 128


@functools.cache
def route_or_obstacle(torch: Any) -> Route | str:
    """The first call on a machine needs a C++ compiler."""
    try:
        functions = _functions(Path(torch.__file__).parent / "lib")
        route = _shim.load("torch_route.cpp", ["-std=c++17"]).aclalloc_route
    except UnsupportedRuntimeError as error:
        return str(error)
    route.restype, route.argtypes = c_bool, [c_void_p, c_int, c_ulonglong, c_ulonglong, c_uint32, c_bool]
    return functools.partial(route, functions)


def _functions(libraries: Path) -> "ctypes.Array[c_void_p]":
    """In the order of the shim's `Functions`."""
    try:
        cuda = ctypes.CDLL(str(libraries / "libtorch_cuda.so"))
        table = (c_void_p * _MOST_VIRTUAL_FUNCTIONS).in_dll(cuda, _VIRTUAL_TABLE)
        slot = table[_TABLE_HEADER_WORDS:].index(_address(cuda[_BEGIN]))
        allocator = c_void_p.in_dll(cuda, _CURRENT_ALLOCATOR)
        is_capturing = _address(ctypes.CDLL("libcuda.so.1").cuStreamIsCapturing)
    except (OSError, AttributeError, ValueError) as error:
        raise UnsupportedRuntimeError(f"this PyTorch's allocator is unknown to aclalloc: {error}") from None
    begin = ctypes.cast(allocator, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0][slot]
    return (c_void_p * 4)(allocator, begin, address_of("aclallocTorchGetScope"), is_capturing)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, c_void_p).value
