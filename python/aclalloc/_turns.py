"""Waits for a caller's turn in a model: on its thread, or without holding up its event loop."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import byref, c_bool
from typing import Any

from ._errors import Error
from ._library import checked

_await = checked("aclallocAwaitModel")

# Signals are handled between two waits.
_BLOCKED_MILLISECONDS = 50
# Turns mostly come in order. One that does not is noticed after this long.
_WATCHED_MILLISECONDS = 5


def wait(handle: int) -> None:
    while not _has_come(handle, _BLOCKED_MILLISECONDS):
        pass


async def wait_asynchronously(handle: int) -> None:
    if _has_come(handle, 0):
        return
    event, call_soon = _event_of_running_loop()
    herald = _herald()
    herald.watch(handle, functools.partial(call_soon, event.set))
    try:
        await event.wait()
    finally:
        herald.forget(handle)
    _has_come(handle, 0)


def _has_come(handle: int, milliseconds: int) -> bool:
    answer = c_bool()
    _await(handle, milliseconds, byref(answer))
    return answer.value


def _event_of_running_loop() -> tuple[Any, Callable[[Callable[[], None]], object]]:
    """With the function by which another thread has the loop call something."""
    if trio := sys.modules.get("trio"):
        with contextlib.suppress(RuntimeError):
            return trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
    import asyncio

    return asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe


class _Herald:
    """One thread waits for all tasks, and only while there are any. An executor's might all be taken."""

    def __init__(self) -> None:
        self._waiting: dict[int, Callable[[], object]] = {}
        self._lock = threading.Lock()
        self._has_thread = False

    def watch(self, handle: int, announce: Callable[[], object]) -> None:
        with self._lock:
            if not self._has_thread:
                threading.Thread(target=self._run, name="aclalloc-turns", daemon=True).start()
            self._waiting[handle], self._has_thread = announce, True

    def forget(self, handle: int) -> None:
        self._waiting.pop(handle, None)

    def _run(self) -> None:
        while True:
            with self._lock:
                waiting = self._waiting.copy()
                self._has_thread = bool(waiting)
            if not waiting:
                return
            for place, (handle, announce) in enumerate(waiting.items()):
                # The task asks again, and so gets a refusal as its own exception.
                with contextlib.suppress(Error):
                    if not _has_come(handle, 0 if place else _WATCHED_MILLISECONDS):
                        continue
                self.forget(handle)
                # Its loop may have been closed.
                with contextlib.suppress(RuntimeError):
                    announce()


@functools.cache
def _herald() -> _Herald:
    return _Herald()


os.register_at_fork(after_in_child=_herald.cache_clear)
