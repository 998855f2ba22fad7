"""Metrics, snapshots and debug checks."""

import json
import os
import pickle
from ctypes import byref, c_char_p, c_uint64
from pathlib import Path
from typing import Any

from . import _files
from ._errors import Error
from ._library import checked
from ._torch_snapshot import as_torch_snapshot

# The newest format that this package understands.
SNAPSHOT_VERSION = 2

_check_blocks = checked("aclallocCheckBlocks")


def metrics() -> str:
    """The statistics of every device in use and of its tags, as Prometheus text."""
    return _text_of("aclallocGetMetrics")


def snapshot() -> dict[str, Any]:
    """The live blocks of every device in use, and the events that the `history` setting has kept."""
    taken: dict[str, Any] = json.loads(_text_of("aclallocGetSnapshot"))
    return taken


def dump_snapshot(path: str | os.PathLike[str], source: dict[str, Any] | None = None) -> None:
    """Saves a snapshot as a pickle for PyTorch's `torch.cuda._memory_viz` and its web viewer.

    `source` is an earlier `snapshot()`, or the JSON that a C program wrote; the default is the present.
    If writing fails, a file that was there stays as it was.
    """
    source = snapshot() if source is None else source
    if not isinstance(source, dict) or source.get("format") != "aclalloc-snapshot":
        raise Error("source is not a snapshot of aclalloc")
    if source.get("version") not in range(1, SNAPSHOT_VERSION + 1):
        raise Error(f"the snapshot has format version {source.get('version')!r}; upgrade this package")
    _replace(Path(path), pickle.dumps(as_torch_snapshot(source), protocol=4))


def check_blocks() -> int:
    """Looks for overruns and writes after free now, under `debug=on`, and logs each that it finds.

    Returns how many there have been in this process. It waits for no stream, so synchronise first.
    """
    count = c_uint64()
    _check_blocks(byref(count))
    return count.value


def _text_of(function: str) -> str:
    text = c_char_p()
    checked(function)(byref(text))
    return (text.value or b"").decode()


def _replace(path: Path, contents: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(contents)
        return
    target = path.resolve()
    _files.replace(target, contents, target.stat().st_mode & 0o777 if target.exists() else 0o666)
