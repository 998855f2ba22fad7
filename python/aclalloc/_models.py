"""Models: tags that sleep and wake by themselves, so that they can take turns on a device."""

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_bool, c_uint64
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType

from . import _scopes, _turns
from ._arguments import as_text
from ._control import Setting, stats
from ._errors import Error
from ._frames import FrameScopes, tags_by_frame
from ._library import checked, function
from ._objects import Device
from ._owners import is_looped_over, is_plain_with, owners
from ._tags import configure_tag
from ._tasks import TaskStay, within_awaiting_stays

_request = checked("aclallocRequestModel")
_prefetch = checked("aclallocPrefetchModel")
_is_asleep = checked("aclallocIsModelAsleep")
_push = checked("aclallocPushScope")
_pop = checked("aclallocPopScope")
_release = checked("aclallocReleaseScope")
_open_in_frame = checked("aclallocOpenScopeInFrame")

_ACTIVE, _LOADING, _ASYNCHRONOUS, _MAY_CHANGE_THREADS = 0, 1, 2, 4
_NO_TIMEOUT, _LONGEST_TIMEOUT = -1, 2**62


class Model:
    """A tag that sleeps when memory is short and nobody is inside it, and wakes when somebody enters.

    `settings` are those of `configure_tag`, such as `budget`, `read_only`, `pinned` and `discard`. Two
    objects with one name are the same model.
    """

    __module__ = "aclalloc"

    def __init__(self, name: str, /, **settings: Setting) -> None:
        self._key = as_text(name, "a model's name")
        self.name = name
        configure_tag(name, **settings)

    def __repr__(self) -> str:
        return f"aclalloc.Model({self.name!r})"

    def active(self, timeout: float | None = None) -> "Stay":
        """A `with` or `async with` block in which the model is awake, and is charged for what is allocated.

        Those blocks stay valid afterwards. If active models leave no room, entering waits for its turn,
        and raises `aclalloc.TimeoutError` after `timeout` seconds.
        """
        return Stay(self, _ACTIVE, _NO_TIMEOUT if timeout is None else _milliseconds(timeout))

    def loading(self, timeout: float | None = None) -> "Stay":
        """Like `active`, and what is allocated sleeps with the model. Touch it only inside the model."""
        return Stay(self, _LOADING, _NO_TIMEOUT if timeout is None else _milliseconds(timeout))

    def prefetch(self) -> None:
        """Wakes it in the background, as soon as there is room and nobody is waiting."""
        _prefetch(self._key)

    def pin(self, timeout: float | None = None) -> None:
        """Wakes it, and keeps it awake until `unpin`."""
        with self.active(timeout):
            configure_tag(self.name, pinned=True)

    def unpin(self) -> None:
        configure_tag(self.name, pinned=False)

    @property
    def is_asleep(self) -> bool:
        answer = c_bool()
        _is_asleep(self._key, byref(answer))
        return answer.value

    def stats(self, device: Device = None) -> dict[str, int]:
        """Those of its tag."""
        return stats(device, tag=self.name)


class Stay:
    """One `with` block of a model."""

    __slots__ = ("_close", "_flags", "_model", "_of_task", "_thread", "_timeout")

    def __init__(self, model: Model, flags: int, timeout: int) -> None:
        self._model, self._flags, self._timeout = model, flags, timeout
        self._close: Callable[[], None] | None = None
        self._thread: int | None = None
        self._of_task: TaskStay | None = None

    def __enter__(self) -> Model:
        self._check_closed()
        frame, self._thread = sys._getframe(1), threading.get_ident()
        if not is_plain_with(frame):
            frames = owners(frame, tags_by_frame)
            with self._queued(frames) as handle:
                _turns.wait(handle)
                self._open_in(frames, handle)
        else:
            if not function("aclallocTryEnterModel")(self._model._key, self._flags):
                with self._queued([frame]) as handle:
                    _turns.wait(handle)
                    _push(handle)
            self._close = _pop
        _scopes.announce(self._model.name, self.__exit__)
        return self._model

    async def __aenter__(self) -> Model:
        self._check_closed()
        frames = owners(sys._getframe(1), tags_by_frame)
        with within_awaiting_stays():
            handle = self._request(frames, _ASYNCHRONOUS)
        stay = TaskStay(handle, frames[-1])
        try:
            await _turns.wait_asynchronously(handle)
            self._open_in(frames, handle)
        except BaseException:
            stay.release()
            raise
        self._of_task = stay
        _scopes.announce(self._model.name, self.__exit__)
        return self._model

    def __exit__(self, *_exception: object) -> None:
        close, is_astray = self._close, self._thread not in (None, threading.get_ident())
        if close is None:
            return
        # The scope of a plain `with` is its thread's own, and ends when that block does.
        if not (is_astray and close is _pop):
            self._close = None
            try:
                # CuPy keeps its FFT plans for all models, and their work areas may lie in this one.
                if self._flags == _LOADING and (plans := sys.modules.get("cupy.fft._cache")):
                    plans.clear_plan_cache()
            finally:
                close()
                if self._of_task:
                    self._of_task.release()
        if is_astray:
            raise Error(
                f"model {self._model.name!r} was entered on another thread, whose allocations it was charged "
                "for; enter and leave it on one thread, or inside a generator or a task"
            )

    async def __aexit__(self, *_exception: object) -> None:
        self.__exit__()

    def _check_closed(self) -> None:
        if self._close is not None:
            raise Error(f"this stay in {self._model.name!r} is open already; call active() for each `with`")

    @contextlib.contextmanager
    def _queued(self, frames: list[FrameType]) -> Iterator[int]:
        """A place in the queue, which is given up unless a scope is opened from it."""
        handle = self._request(frames, 0)
        try:
            yield handle
        finally:
            _release(handle)

    def _request(self, frames: list[FrameType], flags: int) -> int:
        kind, handle = frames[-1].f_code.co_flags, c_uint64()
        if flags or kind & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR):
            self._thread = None
        # Servers hand a generator from worker to worker. One of the main thread's stays there.
        if kind & CO_GENERATOR and threading.current_thread() is not threading.main_thread():
            flags |= 0 if is_looped_over(frames[-1]) else _MAY_CHANGE_THREADS
        _request(byref(handle), self._model._key, self._flags | flags, self._timeout)
        return handle.value

    def _open_in(self, frames: list[FrameType], handle: int) -> None:
        self._close = FrameScopes(_open_in_frame, handle, frames).close


@contextlib.contextmanager
def outside_models() -> Iterator[None]:
    """A `with` block whose allocations belong to no model, for memory that several of them share."""
    handle = c_uint64()
    _request(byref(handle), None, _ACTIVE, _NO_TIMEOUT)
    try:
        scopes = FrameScopes(_open_in_frame, handle.value, owners(sys._getframe(), tags_by_frame))
    finally:
        _release(handle)
    try:
        yield
    finally:
        scopes.close()


def _milliseconds(timeout: float) -> int:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not timeout >= 0:
        raise Error(f"timeout must be 0 or more seconds, or None, not {timeout}")
    return math.ceil(min(timeout * 1000, _LONGEST_TIMEOUT))
