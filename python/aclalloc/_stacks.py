"""Tells the library what it needs of this interpreter: how to read its frames, and when it ends.

That is done once the library is loaded, since any runtime may turn `stacks` on at any time.
"""

import atexit
import contextlib
import ctypes
import os
from pathlib import Path

from ._errors import UnsupportedRuntimeError
from ._interpreter import get_thread, stack_layout
from ._prototypes import PROTOTYPES


def introduce_interpreter(library: ctypes.CDLL, package: Path) -> None:
    try:
        follow, note_exit = library["aclallocFollowPython"], library["aclallocNotePythonExit"]
    except AttributeError:
        # The first call that needs a newer library says so.
        return
    for function in follow, note_exit:
        function.restype, *function.argtypes = PROTOTYPES[function.__name__]
    # These handlers run before the modules are emptied, and before other threads lose their frames.
    atexit.register(note_exit)
    # An interpreter with another layout gets native stacks.
    with contextlib.suppress(UnsupportedRuntimeError):
        layout = stack_layout()
        follow(get_thread(), (ctypes.c_size_t * len(layout))(*layout), len(layout), os.fsencode(package))
