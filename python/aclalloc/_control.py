"""Settings, attachments, statistics and trimming."""

import os
from ctypes import byref, c_size_t, c_uint64
from typing import NamedTuple

from . import _streams
from ._arguments import as_optional_text, as_size, as_stream, as_text
from ._default_device import or_default
from ._errors import Error
from ._library import checked, listed_by
from ._objects import LEGACY_STREAM, Device, Stream

Setting = str | int | float | bool | os.PathLike[str] | None

_configure = checked("aclallocConfigure")
_attach = checked("aclallocAttach")
_detach = checked("aclallocDetach")
_get_stat = checked("aclallocGetStat")
_reset_peaks = checked("aclallocResetPeaks")
_trim = checked("aclallocTrim")
_get_memory_info = checked("aclallocGetMemoryInfo")

# By their handles. A stream's object destroys it when it dies.
_attached: dict[int, Stream] = {}


class MemoryInfo(NamedTuple):
    """Bytes of a device, as far as the `limit` setting lets the pool have them."""

    free: int
    """What the pool could still add. Its idle memory comes on top."""
    total: int
    """The lower of the limit and the device's memory."""


def configure(settings: str = "", /, **more: Setting) -> None:
    """Changes process-wide settings: `configure("limit=8GiB")` or `configure(limit="8GiB")`.

    True, False and None stand for `on`, `off` and `none`. A bad setting changes nothing.
    """
    _configure(settings_text(settings, more))


def attach(stream: Stream, settings: str = "", /, **more: Setting) -> None:
    """Gives a stream a built-in allocator. The stream must be detached before it is destroyed.

    Its object is kept alive until then. A default stream stands for that of every device.
    """
    handle = as_stream(stream) or LEGACY_STREAM
    _attach(handle, settings_text(settings, more))
    if _streams.must_be_kept(stream):
        _attached[handle] = stream


def detach(stream: Stream) -> None:
    """Lets go of a stream, so that it may be destroyed. Its live blocks stay valid."""
    handle = as_stream(stream) or LEGACY_STREAM
    _detach(handle)
    _attached.pop(handle, None)


def stat(name: str, device: Device = None, *, tag: str | None = None) -> int:
    """One statistic of a device, such as `live_bytes`. Reading it makes no driver call."""
    value = c_uint64()
    _get_stat(or_default(device, "stat"), as_optional_text(tag, "tag"), as_text(name, "name"), byref(value))
    return value.value


def stats(device: Device = None, *, tag: str | None = None) -> dict[str, int]:
    """All statistics of a device, or of one tag on it, by name."""
    number = or_default(device, "stats")
    names = listed_by("aclallocGetStatName" if tag is None else "aclallocGetTagStatName")
    return {name: stat(name, number, tag=tag) for name in names}


def memory_info(device: Device = None) -> MemoryInfo:
    """The `(free, total)` bytes of a device, within the `limit` setting."""
    free, total = c_size_t(), c_size_t()
    _get_memory_info(or_default(device, "memory_info"), byref(free), byref(total))
    return MemoryInfo(free.value, total.value)


def reset_peaks(device: Device = None) -> None:
    """Lowers the peaks of a device and its tags to the present values."""
    _reset_peaks(or_default(device, "reset_peaks"))


def trim(device: Device = None, *, keep: int = 0) -> int:
    """Gives idle memory back to the driver until at most `keep` bytes are left. Returns how much."""
    released = c_size_t()
    _trim(or_default(device, "trim"), as_size(keep, "keep"), byref(released))
    return released.value


def settings_text(settings: str, more: dict[str, Setting]) -> bytes:
    if not isinstance(settings, str):
        raise TypeError(f"settings must be a string or keywords, not {type(settings).__name__}")
    parts = [settings.strip().rstrip(","), *(f"{key}={_spell(key, value)}" for key, value in more.items())]
    return as_text(",".join(filter(None, parts)), "a setting")


def _spell(key: str, value: Setting) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if "," in text:
        raise Error(f"the value of {key} cannot hold a comma: {text!r}")
    return text
