"""Keeps what a runtime's native code may call at any time."""

import ctypes
from typing import TypeVar

_Value = TypeVar("_Value")


def immortal(value: _Value) -> _Value:
    """Neither it nor what it refers to is ever freed, or emptied by the garbage collector, not even at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
