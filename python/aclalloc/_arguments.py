"""Checks the program's arguments, and puts them as the library takes them."""

import operator
import sys

from . import _objects
from ._errors import NO_DEVICE, Error
from ._library import current_gpu, lacks_gpu
from ._objects import CPU, PER_THREAD_STREAM, Device, Stream


def as_size(value: int, name: str) -> int:
    """ctypes would silently wrap a number that does not fit."""
    return _within(value, name, 0, 2**64)


def as_device(device: Device) -> int:
    """The library's number for a device. A GPU that is given by name or object is never the host."""
    if _is_integer(device):
        return _within(device, "device", -(2**31), 2**31)
    if (number := _objects.device_number(device)) == CPU:
        return CPU
    if lacks_gpu():
        message = (
            f'device {device!r} needs a GPU, and this process has none; pass "cpu" for the CPU\'s memory'
        )
        raise Error(message, NO_DEVICE)
    if number is not None:
        return number
    # PyTorch may put off making its current device's context current.
    cuda = sys.modules.get("torch.cuda")
    return int(cuda.current_device()) if cuda and cuda.is_initialized() else current_gpu()


def as_stream(stream: Stream, device: int | None = None) -> int:
    """The handle of a stream, or 0 for the default one, which must then be that of `device`."""
    if stream is None or _is_integer(stream):
        return as_size(stream or 0, "stream")
    handle = as_size(_objects.stream_handle(stream), "the stream's handle")
    # The library checks any other handle itself.
    if device is not None and handle <= PER_THREAD_STREAM:
        if (own := _objects.device_of_stream(stream)) not in (None, device):
            raise Error(f"stream is a default stream of device {own}, not of device {device}")
    return handle


def as_text(value: str, name: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    if "\0" in value:
        raise Error(f"{name} holds a NUL character: {value!r}")
    # The library refuses what is not UTF-8, by name.
    return value.encode(errors="surrogatepass")


def as_optional_text(value: str | None, name: str) -> bytes | None:
    return None if value is None else as_text(value, name)


def _is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def _within(value: int, name: str, low: int, high: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not low <= number < high:
        raise Error(f"{name} is out of range: {value}")
    return number
