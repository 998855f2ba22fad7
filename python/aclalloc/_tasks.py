"""Tells the library which stays cannot end before an asyncio task does, because their own tasks await it.

Such a task goes ahead of the queue, and gets an error where it would otherwise wait for ever.
"""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from inspect import CO_ASYNC_GENERATOR
from types import FrameType
from typing import Any

from ._library import checked, function

_push = checked("aclallocPushScope")
_pop = checked("aclallocPopScope")

_handles_by_task: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()


class TaskStay:
    """Takes over the handle of a stay of the frame `owner`, until `release`."""

    def __init__(self, handle: int, owner: FrameType) -> None:
        self._release, self._handle = function("aclallocReleaseScope"), handle
        # A generator may be finished by another task, as asyncio's own does after a `break`.
        task = None if owner.f_code.co_flags & CO_ASYNC_GENERATOR else _present_task()
        self._handles = set() if task is None else _handles_by_task.setdefault(task, set())
        self._handles.add(handle)

    def release(self) -> None:
        if self._handle in self._handles:
            self._handles.remove(self._handle)
            self._release(self._handle)

    __del__ = release


@contextlib.contextmanager
def within_awaiting_stays() -> Iterator[None]:
    futures = [_present_task()]
    seen: set[Any] = set()
    while futures:
        found = set(_waiting_for(futures.pop())) - seen
        seen |= found
        futures += found
    with contextlib.ExitStack() as scopes:
        for handle in [handle for future in seen for handle in _handles_by_task.get(future, ())]:
            _push(handle)
            scopes.callback(_pop)
        yield


def _waiting_for(future: Any) -> Iterator[Any]:
    """Tasks and futures. asyncio has no public way to ask, so a new release may only hide a wait."""
    for call, _context in getattr(future, "_callbacks", None) or ():
        owner = getattr(call, "__self__", None)
        if getattr(owner, "_fut_waiter", None) is future:
            yield owner
        elif (end_of_group := getattr(owner, "_on_completed_fut", None)) is not None:
            yield end_of_group
        elif getattr(call, "__module__", None) == "asyncio.tasks":
            # `gather` and `shield` end a future of this name.
            cells = dict(zip(call.__code__.co_freevars, call.__closure__ or (), strict=True))
            if "outer" in cells and (outer := cells["outer"].cell_contents) is not None:
                yield outer


def _present_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
