"""Tells the library which stays cannot end before an asyncio task does, because their own tasks await it.

Such a task goes ahead of the queue, and gets an error where it would otherwise wait for ever.
"""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from ._library import checked, function

_push = checked("aclallocPushScope")
_pop = checked("aclallocPopScope")

# By their handles. The `with` block owns each.
_stays: dict[int, "weakref.ref[TaskStay]"] = {}


class TaskStay:
    """Takes over the handle of the present task's stay, until `release`."""

    def __init__(self, handle: int) -> None:
        self._release, self._all, self._handle = function("aclallocReleaseScope"), _stays, handle
        self.task = weakref.ref(task) if (task := _present_task()) else None
        _stays[handle] = weakref.ref(self)

    def release(self) -> None:
        if self._all.pop(self._handle, None):
            self._release(self._handle)

    __del__ = release


@contextlib.contextmanager
def within_awaiting_stays() -> Iterator[None]:
    with contextlib.ExitStack() as scopes:
        if _stays and (own := _present_task()):
            groups = (getattr(call, "__self__", None) for call, _ in getattr(own, "_callbacks", None) or ())
            ends = {own, *(getattr(group, "_on_completed_fut", None) for group in groups)} - {None}
            for handle, reference in _stays.copy().items():
                if (stay := reference()) and stay.task and _awaits(stay.task(), ends):
                    _push(handle)
                    scopes.callback(_pop)
        yield


def _awaits(future: Any, ends: set[Any]) -> bool:
    """Through other tasks and `gather`. asyncio has no public way to ask, so a new release may only hide a wait."""
    parts = getattr(future, "_children", None) or [getattr(future, "_fut_waiter", None)]
    return any(part is not None and (part in ends or _awaits(part, ends)) for part in parts)


def _present_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
