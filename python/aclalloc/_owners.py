"""Finds the frames that a new tag scope belongs to."""

import contextlib
import opcode
import sys
from collections.abc import Container
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType

_CAN_SUSPEND = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
# The last three are where a frame stands while an exception is thrown into what it waits for.
_WAITING = ("SEND", "YIELD_FROM", "YIELD_VALUE", "RESUME", "LOAD_CONST")
_MANAGERS = (
    contextlib._GeneratorContextManager.__enter__.__code__,
    contextlib._AsyncGeneratorContextManager.__aenter__.__code__,
)


def is_plain_with(frame: FrameType) -> bool:
    """Whether the frame is entering a `with` block that has its thread to itself until it ends."""
    return not frame.f_code.co_flags & _CAN_SUSPEND and _is_at_with(frame) and "greenlet" not in sys.modules


def owners(frame: FrameType, tagged: Container[int]) -> list[FrameType]:
    """The frames for a scope that `frame` opens. `tagged` has the `id` of those with a scope already.

    The scope may outlast `frame`, so it goes to the generator, task or thread that `frame` works for.
    Of the frames between, it goes to those whose scopes would hide it, and to those with its `with`
    statement, since `close()` runs them without their callers. Any other would keep its variables alive.
    """
    found = []
    while (caller := frame.f_back) is not None:
        if frame.f_code.co_flags & _CAN_SUSPEND:
            if not _works_for(frame, caller):
                break
            if _is_at_with(frame) or id(frame) in tagged:
                found.append(frame)
        frame = caller
    return [*found, frame]


def is_looped_over(frame: FrameType) -> bool:
    """Whether a `for` statement is running the generator, which therefore stays on this thread."""
    while frame.f_code.co_flags & CO_GENERATOR:
        if frame.f_back is None:
            return False
        frame = frame.f_back
    return _instruction(frame) == "FOR_ITER"


def _works_for(frame: FrameType, caller: FrameType) -> bool:
    """Whether a generator or coroutine is a part of its caller, and not a job of its own."""
    if caller.f_code in _MANAGERS or frame.f_code.co_name == "<genexpr>":
        return True
    # `async for` waits for an asynchronous generator too, but then goes on without it.
    if frame.f_code.co_flags & CO_ASYNC_GENERATOR:
        return False
    return bool(caller.f_code.co_flags & _CAN_SUSPEND) and _instruction(caller) in _WAITING


def _is_at_with(frame: FrameType) -> bool:
    if sys.version_info >= (3, 14):
        return opcode.opname[frame.f_code.co_code[frame.f_lasti - 2]] == "LOAD_SPECIAL"
    return _instruction(frame) in ("SETUP_WITH", "BEFORE_WITH")


def _instruction(frame: FrameType) -> str:
    code, at = frame.f_code.co_code, frame.f_lasti
    # It may stand in the instruction's inline cache, which reads as zeros.
    while at > 0 and code[at] == 0:
        at -= 2
    return opcode.opname[code[at]]
