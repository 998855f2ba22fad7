"""Takes the scopes around some code to the thread on which its work goes on."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from ctypes import byref, c_uint64
from types import SimpleNamespace
from typing import Any

from ._errors import Error
from ._library import checked, function

_carry = checked("aclallocCarryScopes")
_push = checked("aclallocPushScope")
_pop = checked("aclallocPopScope")


class Carried:
    """The scopes around the code that makes it. Their models stay active until `release`, and during `run`."""

    def __init__(self) -> None:
        self._release = function("aclallocReleaseScope")
        # Whichever thread takes the handle out has it.
        self.handles: list[int] = []
        handle = c_uint64()
        _carry(byref(handle))
        self.handles += [handle.value] if handle.value else []

    def run(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            handle = self.handles.pop()
        except IndexError:
            raise Error("this call was cancelled, or has run already, and its scopes have ended") from None
        try:
            _push(handle)
        finally:
            self._release(handle)
        try:
            return work(*arguments, **options)
        finally:
            _pop()

    def release(self, *_finished: object) -> None:
        try:
            self._release(self.handles.pop())
        except IndexError:
            return

    __del__ = release


def carry(work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, for one call on any thread, under the tag and the models around the caller of this.

    The models stay active until that call has ended, or the result of this is dropped.
    """
    carried = Carried()
    return functools.partial(carried.run, work) if carried.handles else work


def follow_to_thread() -> None:
    """Has `asyncio.to_thread` carry its caller's scopes, if the program uses `asyncio`."""
    if "asyncio" in sys.modules:
        _hook(sys.modules["asyncio"])


@functools.cache
def _hook(asyncio: Any) -> None:
    to_thread = asyncio.to_thread

    # `gather`, `wait_for` and `create_task` run the coroutine in a task, where the caller's scopes do not count.
    @functools.wraps(to_thread)
    def from_call(work: Any, /, *arguments: Any, **options: Any) -> Coroutine[Any, Any, Any]:
        async def run() -> Any:
            try:
                return await to_thread(carried.run, work, *arguments, **options)
            finally:
                carried.release()

        carried = Carried()
        return run() if carried.handles else to_thread(work, *arguments, **options)

    # This reaches a program that has imported the function by name already.
    def run_in_executor(executor: Any, call: Callable[[], Any]) -> Any:
        carried, loop = Carried(), asyncio.get_running_loop()
        if not carried.handles:
            return loop.run_in_executor(executor, call)
        future = loop.run_in_executor(executor, carried.run, call)
        future.add_done_callback(carried.release)
        return future

    # Mocks and frameworks ask whether it is to be awaited.
    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(from_call)
    else:
        vars(from_call)["_is_coroutine"] = asyncio.coroutines._is_coroutine
    asyncio.to_thread = from_call
    asyncio.threads.events = SimpleNamespace(
        get_running_loop=lambda: SimpleNamespace(run_in_executor=run_in_executor)
    )
