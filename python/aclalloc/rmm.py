"""RMM, and so cuDF and the rest of RAPIDS."""

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import Any

from ._arguments import as_device
from ._errors import NO_DEVICE, Error, OutOfMemoryError
from ._immortal import immortal
from ._memory import free, free_after_device, malloc
from ._objects import Device
from ._runtime import require

__all__ = ["install", "resource"]

# Earlier streams do not reveal their handles.
_OLDEST = (25, 12)


def install(devices: Iterable[Device] | None = None) -> None:
    """Makes the pool RMM's resource on these devices, or on all. Existing buffers keep theirs."""
    rmm = require("rmm", _OLDEST)
    if devices is None:
        devices = range(_device_count())
    for device in map(as_device, devices):
        rmm.mr.set_per_device_resource(device, resource(device))


def resource(device: Device = 0) -> Any:
    """An RMM memory resource over the pool of one device."""
    rmm = require("rmm", _OLDEST)
    if (device := as_device(device)) < 0:
        raise Error(f"RMM needs a GPU, and there is no GPU {device}")
    return rmm.mr.CallbackMemoryResource(*_callbacks(device))


@functools.cache
def _callbacks(device: int) -> tuple[Callable[..., Any], ...]:
    def allocate(size: int, stream: Any) -> int:
        try:
            return malloc(size, device, stream.__cuda_stream__()[1])
        except OutOfMemoryError as error:
            # RMM turns this type alone into rmm::out_of_memory, on which cuDF spills and retries.
            raise MemoryError(str(error)) from None

    # Buffers that die with the interpreter may find this module's names gone.
    def deallocate(
        address: int, _size: int, stream: Any, free: Any = free, give_up: Any = free_after_device
    ) -> None:
        try:
            try:
                free(address, device, stream.__cuda_stream__()[1])
            except Exception:
                give_up(address)  # RMM never tries a free again.
        except Exception:
            pass  # RMM takes no exception here, and the library has logged the failure.

    # A buffer in a cycle is freed only after the collector has emptied the rest, its resource's functions too.
    return immortal((allocate, deallocate))


def _device_count() -> int:
    try:
        return int(importlib.import_module("rmm._cuda.gpu").getDeviceCount())
    except RuntimeError as error:
        raise Error(f"RMM finds no usable GPU: {error}", NO_DEVICE) from error
