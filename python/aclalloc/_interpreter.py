"""Tells the library where CPython keeps a thread's frames and their code, to read without the GIL.

Each offset is tried on known objects first, so that a new layout is refused and not misread.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from ctypes import c_int32, c_size_t, c_void_p
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from ._errors import UnsupportedRuntimeError
from ._prototypes import PROTOTYPES

_WORD = ctypes.sizeof(c_void_p)
# From 3.11 on a frame object only points to its frame, with `f_frame`, and gets a copy when that ends.
_F_FRAME = object.__basicsize__ + _WORD if sys.version_info >= (3, 11) else None
# In these two the thread's state leads to its innermost frame by way of `cframe`.
_BY_WAY_OF = [7 * _WORD] if sys.version_info[:2] in ((3, 11), (3, 12)) else []
_WORDS_TO_SEARCH = 16
# Of `f_back`, and from 3.11 on of `previous`.
_CALLER = {(3, 10): object.__basicsize__ + _WORD, (3, 11): 6 * _WORD}.get(sys.version_info[:2], _WORD)
# Of `f_lasti`, and from 3.11 on of the instruction's address.
_INSTRUCTION = 7 * _WORD if _F_FRAME else 12 * _WORD
# From 3.14 on a frame keeps flags in the lowest bits of its code's address.
_FLAG_BITS = 3
# Of an object's type and length, and of a string's flags and the bytes of `bytes`. The library knows these.
_TYPE, _LENGTH, _AFTER_HASH = _WORD, 2 * _WORD, 4 * _WORD


class _CodeLayout(NamedTuple):
    """The numbers that `aclallocFollowPython` takes. All but the first are offsets."""

    code_type: int
    code: int
    instruction: int
    instructions: int
    """In a code object, like the next four. 0 if a frame has its instruction's index, and not its address."""
    name: int
    file: int
    lines: int
    first_line: int
    ascii_text: int
    other_text: int


def introduce(library: ctypes.CDLL, package: Path) -> None:
    """For a library that has just been loaded, since any runtime may turn `stacks` on at any time."""
    try:
        names = "aclallocFollowFrames", "aclallocFollowPython", "aclallocNotePythonExit"
        follow_frames, follow_code, note_exit = (library[name] for name in names)
    except AttributeError:
        # The first call that needs a newer library says so.
        return
    for function in follow_frames, follow_code, note_exit:
        function.restype, *function.argtypes = PROTOTYPES[function.__name__]
    # These handlers run before the modules are emptied, and before other threads lose their frames.
    atexit.register(note_exit)
    # An interpreter with another layout gets native stacks.
    with contextlib.suppress(UnsupportedRuntimeError):
        path = path_to_frames()
        follow_frames(get_thread(), (c_size_t * len(path))(*path), len(path), _CALLER)
        layout = _code_layout()
        follow_code(get_thread(), (c_size_t * len(layout))(*layout), len(layout), os.fsencode(package))


def place_of(frame: FrameType) -> c_void_p:
    """A word that holds the frame's address for as long as the frame object lives."""
    return c_void_p(id(frame)) if _F_FRAME is None else c_void_p.from_address(id(frame) + _F_FRAME)


@functools.cache
def get_thread() -> Callable[[], int]:
    return ctypes.PYFUNCTYPE(c_void_p)(("PyGILState_GetThisThreadState", ctypes.pythonapi))


@functools.cache
def path_to_frames() -> list[int]:
    """The offsets of the pointers that lead from a thread's state to its innermost frame."""
    own, caller = place_of(sys._getframe()).value or 0, place_of(sys._getframe(1)).value
    holder = get_thread()()
    for offset in _BY_WAY_OF:
        # Not in a function, which could have a `cframe` of its own.
        holder = c_size_t.from_address(holder + offset).value
    words = (c_size_t * _WORDS_TO_SEARCH).from_address(holder)[:]
    # A call from C has a frame of its own, which Python code does not see.
    _require(own in words and (_caller_of(own) == caller or _caller_of(_caller_of(own)) == caller))
    return [*_BY_WAY_OF, _WORD * words.index(own)]


def _code_layout() -> _CodeLayout:
    # The caller stands still at one instruction.
    frame = sys._getframe(1)
    address, instructions = place_of(frame).value or 0, CodeType.__basicsize__ if _F_FRAME else 0
    if instructions:
        _require(_word(address + _INSTRUCTION) == id(frame.f_code) + instructions + frame.f_lasti)
    else:
        _require(2 * c_int32.from_address(address + _INSTRUCTION).value == frame.f_lasti)
    in_frame = [_word(address + at) & ~_FLAG_BITS for at in range(0, _INSTRUCTION, _WORD)]

    code = frame.f_code.replace(co_name="name\u20ac", co_filename="a file", co_firstlineno=0x5EED1234)
    words = (c_size_t * (CodeType.__basicsize__ // _WORD)).from_address(id(code))[:]
    numbers = (c_int32 * (CodeType.__basicsize__ // 4)).from_address(id(code))[:]
    other_text = str.__basicsize__ - _WORD
    ascii_text = other_text - (2 if sys.version_info >= (3, 12) else 3) * _WORD
    table: bytes = code.co_linetable
    _require(_word(id(code) + _TYPE) == id(CodeType) and _holds(table, _AFTER_HASH, table))
    _require(_holds(code.co_filename, ascii_text, b"a file") and _flags(code.co_filename) == 0b11001)
    _require(_holds(code.co_name, other_text, code.co_name.encode("utf-16")[2:]))
    _require(_flags(code.co_name) == 0b01010)
    return _CodeLayout(
        code_type=id(CodeType),
        code=_WORD * _index(in_frame, id(frame.f_code)),
        instruction=_INSTRUCTION,
        instructions=instructions,
        name=_WORD * _index(words, id(code.co_name)),
        file=_WORD * _index(words, id(code.co_filename)),
        lines=_WORD * _index(words, id(table)),
        first_line=4 * _index(numbers, code.co_firstlineno),
        ascii_text=ascii_text,
        other_text=other_text,
    )


def _word(address: int) -> int:
    return c_size_t.from_address(address).value


def _caller_of(frame: int) -> int:
    return frame and _word(frame + _CALLER)


def _holds(value: str | bytes, offset: int, contents: bytes) -> bool:
    has_length = _word(id(value) + _LENGTH) == len(value)
    return has_length and ctypes.string_at(id(value) + offset, len(contents)) == contents


def _flags(text: str) -> int:
    """From the highest bit: whether it is ASCII, whether it is compact, and the bytes of a character."""
    return _word(id(text) + _AFTER_HASH) >> 2 & 0b11111


def _index(values: list[int], wanted: int) -> int:
    _require(wanted in values)
    return values.index(wanted)


def _require(is_as_expected: bool) -> None:
    if not is_as_expected:
        version = sys.version.split()[0]
        raise UnsupportedRuntimeError(f"the frames of Python {version} cannot be followed; upgrade aclalloc")
