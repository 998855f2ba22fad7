"""Callbacks that make room when memory runs out."""

import atexit
import dataclasses
import itertools
import logging
import sys
from collections.abc import Callable

from ._errors import Error
from ._garbage import collect
from ._immortal import immortal
from ._library import checked
from ._prototypes import PressureCallback


@dataclasses.dataclass(frozen=True)
class Shortage:
    """A request that is about to fail."""

    device: int
    size: int
    tag: str | None
    """The tag whose budget is in the way. Without one, any freed block of the device helps."""


Callback = Callable[[Shortage], object]

_add = checked("aclallocAddPressureCallback")
_remove = checked("aclallocRemovePressureCallback")

# By the number that the library passes back.
_callbacks: dict[int, Callback] = {}
_numbers = itertools.count(1)


def add_pressure_callback(callback: Callback) -> Callback:
    """Has `callback` called before a request fails for lack of memory. Also serves as a decorator.

    The request is then tried again, and for as long as the callback frees blocks and returns true.
    It runs with the GIL on the requesting thread, in the middle of a runtime's call, so it should only
    drop references. Its exceptions are logged.
    """
    if not callable(callback):
        raise TypeError(f"a pressure callback must be callable, not {type(callback).__name__}")
    number = next(_numbers)
    _add(_entry_point, number)
    _callbacks[number] = callback
    return callback


def remove_pressure_callback(callback: Callback) -> None:
    """Undoes one `add_pressure_callback`."""
    for number, known in reversed(_callbacks.copy().items()):
        if known == callback and _forget(number):
            return
    raise Error(f"{callback!r} is not a pressure callback")


def collect_garbage(shortage: Shortage) -> bool:
    """A ready pressure callback: frees the arrays in reference cycles, and what Numba has put off."""
    has_helped = collect()
    if numba := sys.modules.get(f"{__package__}.numba"):
        numba.flush()
    return has_helped


def _forget(number: int) -> bool:
    if _callbacks.pop(number, None) is None:
        return False
    _remove(_entry_point, number)
    return True


def _forget_all() -> None:
    for number in list(_callbacks):
        _forget(number)


def _call(device: int, tag: bytes | None, size: int, number: int) -> bool:
    # No exception can pass through the library.
    try:
        callback = _callbacks.get(number)
        return callback is not None and bool(callback(Shortage(device, size, tag.decode() if tag else None)))
    except BaseException:
        logging.getLogger(__package__).exception("a pressure callback failed")
    return False


# One C function serves all callbacks. It is never freed, since a thread may be about to call it.
_entry_point = immortal(PressureCallback(_call))
# A runtime's threads outlive the interpreter, and must not call into it then.
atexit.register(_forget_all)
