"""Finds the one copy of the library that this process uses, and calls it."""

import ctypes
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _interpreter
from ._errors import NOT_SUPPORTED, OUT_OF_MEMORY, WAIT_TIMEOUT, Error, OutOfMemoryError, TimeoutError
from ._prototypes import PROTOTYPES
from ._wording import in_python_terms

PACKAGE = Path(__file__).parent
SONAME = "libaclalloc.so"


class _SymbolInfo(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = [
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    ]


@functools.cache
def library() -> ctypes.CDLL:
    loaded = _load()
    _interpreter.introduce(loaded, PACKAGE)
    return loaded


def _load() -> ctypes.CDLL:
    """A copy that is loaded already comes first, since a second copy would be a second pool."""
    try:
        return ctypes.CDLL(SONAME, mode=os.RTLD_NOLOAD)
    except OSError:
        pass
    program = ctypes.CDLL(None)
    if hasattr(program, "aclallocMalloc"):
        return program
    path = os.environ.get("ACLALLOC_LIBRARY") or str(PACKAGE / "lib" / SONAME)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        cure = "install the package with pip, or set ACLALLOC_LIBRARY to a built libaclalloc.so"
        raise Error(f"the library could not be loaded: {error}; {cure}") from None


def library_path() -> Path:
    """The file of the library that this process uses. C programs link against it."""
    return _file_of(_symbol("aclallocMalloc"))


def include_dir() -> Path:
    """The folder of the C and C++ headers."""
    return PACKAGE / "include"


def _file_of(symbol: Any) -> Path:
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(symbol, ctypes.byref(info))
    return Path(os.fsdecode(info.file)).absolute()


def _symbol(name: str) -> Any:
    try:
        return library()[name]
    except AttributeError:
        if name == "aclallocMalloc":
            raise Error(f"{library()._name} is not aclalloc's library") from None
        message = f"{library_path()} lacks {name}: it is older than this package, so upgrade that copy"
        raise Error(message, NOT_SUPPORTED) from None


def address_of(name: str) -> int:
    """The address of an exported function, for a runtime that takes hooks as numbers."""
    return ctypes.cast(_symbol(name), ctypes.c_void_p).value or 0


@functools.cache
def function(name: str) -> Callable[..., Any]:
    """An exported function, with its types from `PROTOTYPES`."""
    symbol = _symbol(name)
    symbol.restype, *symbol.argtypes = PROTOTYPES[name]
    return symbol  # type: ignore[no-any-return]


def checked(name: str) -> Callable[..., None]:
    """An exported function that returns an error number, as one that raises. It binds on first use."""

    def call(*arguments: Any) -> None:
        code = function(name)(*arguments)
        if code != 0:
            raise last_error(code)

    return call


def listed_by(name: str) -> list[str]:
    """The strings that an exported function gives for 0, 1, 2 and so on, up to its first NULL."""
    strings = map(function(name), itertools.count())
    return [string.decode() for string in itertools.takewhile(bool, strings)]


def last_error(code: int) -> Error:
    """The exception for the call that has just failed on this thread."""
    sentence = function("aclallocTakeLastError")(None)
    message = in_python_terms(sentence.decode(errors="replace")) if sentence else f"error {code}"
    return {OUT_OF_MEMORY: OutOfMemoryError, WAIT_TIMEOUT: TimeoutError}.get(code, Error)(message, code)


def lacks_gpu() -> bool:
    """Whether the host stands in for device 0. Unlike a failed call, asking logs nothing."""
    return bool(function("aclrtGetSocName")() == b"Host")


def current_gpu() -> int:
    """The GPU whose CUDA context is current on this thread, or else 0."""
    device = ctypes.c_int32()
    checked("aclallocGetCurrentGpu")(ctypes.byref(device))
    return device.value
