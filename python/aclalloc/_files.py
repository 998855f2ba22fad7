"""Files that several processes read and write at once."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

_READ_WHOLE_BYTES, _END_BYTES = 16 << 20, 64 << 10
_PAUSE_SECONDS = 0.05


def replace(path: Path, contents: bytes, mode: int = 0o666) -> None:
    """A reader sees the old file or the whole new one."""
    draft = path.with_name(f".aclalloc-draft-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def fingerprint(path: Path) -> object:
    """A value that changes with a file, or with any file below a folder.

    A small file is known by its bytes, so installing the same one again changes nothing. A large one is
    known by its size, its time and both its ends, where a library has its build id and its layout.
    """
    try:
        if path.is_dir():
            return [(child.name, fingerprint(child)) for child in sorted(path.iterdir())]
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size <= _READ_WHOLE_BYTES:
                return hashlib.sha256(file.read()).digest()
            start = file.read(_END_BYTES)
            file.seek(-_END_BYTES, os.SEEK_END)
            return status.st_size, status.st_mtime_ns, hashlib.sha256(start + file.read()).digest()
    except OSError as error:
        return error.errno


@contextlib.contextmanager
def locked(lock: Path, patience_seconds: float) -> Iterator[None]:
    """Waits for other processes, so that work is not done twice. It must be harmless if it is.

    The kernel ends the lock of a process that dies, also if its children live on. The block runs anyway
    where the file cannot be made or locked, and when a stopped process has used up the patience.
    """
    deadline = time.monotonic() + patience_seconds
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = held.enter_context(lock.open("ab"))
            held.callback(remove, lock)
            while not _try_lock(file.fileno()) and time.monotonic() < deadline:
                time.sleep(_PAUSE_SECONDS)
        yield


def remove(path: Path) -> None:
    """For a file that does no harm if it stays."""
    with contextlib.suppress(OSError):
        path.unlink()


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
