"""Whether this process has a GPU, found without starting CUDA.

After its start CUDA ignores a new `CUDA_VISIBLE_DEVICES`, and is of no use to a forked child.
"""

import contextlib
import ctypes
import functools
import glob
import os
import re
import subprocess
import sys

from .._control import configure
from .._errors import Error
from .._library import function

_DRIVER = "libcuda.so.1"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PATIENCE_SECONDS = 60
_PRINT_THE_COUNT = f"""
import ctypes
driver, count = ctypes.CDLL({_DRIVER!r}), ctypes.c_int()
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


@functools.cache
def count() -> int:
    """Those that the machine has, whichever are visible."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return 0
    files = [file for file in glob.glob("/dev/nvidia[0-9]*") if os.access(file, os.R_OK | os.W_OK)]
    return len(files) or _count_in_a_child()


@functools.cache
def are_set_aside() -> bool:
    """Whether the machine has GPUs, and the settings or `CUDA_VISIBLE_DEVICES` keep the pool off them."""
    if _backend() == "cuda" or (_backend() != "host" and _may_any_be_visible()) or count() == 0:
        return False
    # Otherwise the CPU's first request would start CUDA, which the program may yet want to give a GPU.
    with contextlib.suppress(Error):
        configure("backend=host")
    return True


def are_in_use() -> bool:
    """Whether the pool serves GPUs in this process, or else the CPU."""
    return not are_set_aside() and (_backend() == "cuda" or count() > 0)


def _backend() -> str:
    return str(function("aclallocGetBackendSetting")().decode())


def _may_any_be_visible() -> bool:
    """CUDA reads the list up to the first entry that is no device's number or id, such as -1."""
    return re.match(r"""[\s"']*(\d|GPU-|MIG-)""", os.environ.get(_VISIBLE, "0")) is not None


def _count_in_a_child() -> int:
    """For a driver that has other device files, as under WSL, or is only the toolkit's stub."""
    command = [sys.executable, "-I", "-S", "-c", _PRINT_THE_COUNT]
    environment = {name: value for name, value in os.environ.items() if name != _VISIBLE}
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
        )
        return int(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        # A GPU's adapter does no harm where there is none.
        return 1
