"""PyTorch's settings for its own allocator, as far as they mean something for the pool."""

import ctypes
import functools
import os
import re
import warnings
from typing import Any

from ._errors import Error

# PyTorch reads the first that is set, even if it is empty, and ignores the other.
_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_CAP = "per_process_memory_fraction"
# These are for PyTorch's allocator of pinned memory, which keeps its private pools.
_STILL_IN_EFFECT = "pinned_"
_SETTING = re.compile(r"([^,:\[\]]+):(\[[^\]]*\]|[^,:\[\]]+)(?:,|\Z)")

_warned_of: set[str] = set()


def check() -> None:
    """Refuses a malformed variable, and warns of the keys that have no effect."""
    _cap_in(*_from_environment())


def apply_at_start(torch: Any) -> None:
    """Like PyTorch, this reads the settings only when CUDA starts, and so a program may still change them."""
    torch.cuda._lazy_call(functools.partial(_apply, torch))


def _apply(torch: Any) -> None:
    last_given = getattr(torch._C, "_accelerator_getAllocatorSettings", str)()
    for source in (_from_environment(), ("PyTorch's allocator settings", last_given)):
        if (cap := _cap_in(*source)) is not None:
            for device in range(torch._C._cuda_getDeviceCount()):
                torch._C._cuda_setMemoryFraction(cap, device)


def _from_environment() -> tuple[str, str]:
    name = next((name for name in _VARIABLES if name in os.environ), _VARIABLES[0])
    return name, os.environ.get(name, "")


def _cap_in(source: str, text: str) -> float | None:
    rest, cap, ignored = "".join(text.split()), None, []
    while rest:
        if not (setting := _SETTING.match(rest)):
            raise Error(f"{source} is malformed at {rest!r}; write key:value,key:value")
        (key, value), rest = setting.groups(), rest[setting.end() :]
        if key == _CAP:
            cap = _fraction(source, value)
        elif not key.startswith(_STILL_IN_EFFECT):
            ignored.append(key)
    for key in ignored:
        if key not in _warned_of:
            _warned_of.add(key)
            warnings.warn(f"{key} in {source} has no effect after aclalloc.torch.install()", stacklevel=5)
    return cap


def _fraction(source: str, value: str) -> float:
    """C's `strtod` reads it, as in PyTorch."""
    strtod = ctypes.CDLL(None).strtod
    strtod.restype = ctypes.c_double
    text, rest = os.fsencode(value), ctypes.c_char_p()
    fraction: float = strtod(text, ctypes.byref(rest))
    if rest.value == text or not 0 <= fraction <= 1:
        raise Error(f"{_CAP} in {source} is {value!r}, which is not a number from 0 to 1")
    return fraction
