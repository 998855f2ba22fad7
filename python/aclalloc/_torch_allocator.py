"""Compiles the whole allocator of `aclalloc/torch.hpp` against the user's PyTorch, and installs it."""

import os
import sys
from collections.abc import Iterator
from ctypes import CDLL, c_char_p
from pathlib import Path
from typing import Any

from . import _torch_shim
from ._errors import UnsupportedRuntimeError
from ._library import address_of, include_dir, library, library_path
from ._runtime import require

_OLDEST = (2, 11)


def install(torch: Any) -> None:
    """Raises `UnsupportedRuntimeError`, and changes nothing, if this PyTorch or this machine cannot have it."""
    require("torch", _OLDEST)
    if (backend := torch.cuda.get_allocator_backend()) not in ("native", "aclalloc"):
        raise UnsupportedRuntimeError(f"PyTorch's allocator is {backend}, and not its native one")
    # Looking a name up first explains a library that is too old to have it.
    address_of("aclallocTorchMalloc")
    shim = load_against(torch, "torch_allocator.cpp")
    shim.aclalloc_install.restype = c_char_p
    if failure := shim.aclalloc_install():
        raise UnsupportedRuntimeError(failure.decode(errors="replace"))


def load_against(torch: Any, source: str) -> CDLL:
    """Compiles and loads C++ that uses PyTorch's CUDA allocator."""
    options = [
        "-fvisibility=hidden",
        "-fno-plt",
        "-DNDEBUG",
        f"-I{include_dir()}",
        *(f"-isystem{folder}" for folder in cuda_includes(torch)),
        # A program that has the library within itself offers its functions to everybody.
        *([str(library_path())] if library()._name else []),
    ]
    return _torch_shim.load(torch, source, ["c10", "c10_cuda", "torch_cpu"], options, [include_dir()])


def cuda_includes(torch: Any) -> list[Path]:
    """The runtime's wheel lacks the `crt` folder that its own headers need. Triton's and a toolkit have it."""
    folders = [folder for folder in _candidates(torch) if (folder / "cuda_runtime_api.h").is_file()]
    whole = next((folder for folder in folders if (folder / "crt" / "host_defines.h").is_file()), None)
    if whole is None:
        raise UnsupportedRuntimeError(
            "CUDA's headers were not found; install triton, or name a CUDA toolkit in CUDA_HOME"
        )
    return list(dict.fromkeys([folders[0], whole]))


def _candidates(torch: Any) -> Iterator[Path]:
    major = torch.version.cuda.partition(".")[0]
    for package, folder in [
        ("nvidia", f"cu{major}"),
        ("nvidia", "cuda_runtime"),
        ("triton", "backends/nvidia"),
    ]:
        yield from (Path(place, package, folder, "include").absolute() for place in sys.path)
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", sys.prefix)
    yield from (Path(toolkit, "include") for toolkit in toolkits if toolkit)
    yield from Path(sys.prefix, "targets").glob("*/include")
