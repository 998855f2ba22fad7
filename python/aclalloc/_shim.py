"""Compiles and caches the C or C++ that a runtime can only take as a library of its own.

A shim's key covers all that it is made from, so a stale one is never found. Its file ends in a seal, the
hash of the key and the code, so a damaged or misplaced one is never loaded. The compiler is no part of the
key: a cache that was filled elsewhere serves a machine that has none.
"""

import contextlib
import ctypes
import hashlib
import logging
import os
import platform
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import _files
from ._compiler import BuildError, Compiler
from ._errors import UnsupportedRuntimeError
from ._library import PACKAGE

SOURCES = PACKAGE / "_shims"
PATIENCE_SECONDS = 180.0
"""How long to wait for another process's compiler."""
FAILURE_KEPT_SECONDS = 24 * 3600

_SEAL_BYTES = hashlib.sha256().digest_size
_log = logging.getLogger(__package__)
# A shim has state, so a process must not load two copies.
_loaded: dict[str, ctypes.CDLL] = {}
_loading = threading.RLock()


def load(
    name: str, options: Sequence[str] = (), runtime_version: str = "", inputs: Iterable[Path] = ()
) -> ctypes.CDLL:
    """Loads `_shims/NAME`, which is compiled again only when it or one of the arguments changes.

    `inputs` are the other files that it depends on, or whole folders of them. Any failure is an
    `UnsupportedRuntimeError` of one line. Code that the compiler has refused is not tried again for a day.
    """
    shim = _Shim(SOURCES / name, list(options), runtime_version, list(inputs))
    with _loading:
        if shim.key not in _loaded:
            _loaded[shim.key] = shim.load()
        return _loaded[shim.key]


class _Shim:
    def __init__(self, source: Path, options: list[str], runtime_version: str, inputs: list[Path]) -> None:
        self._source, self._options, self._inputs = source, options, [source, *inputs]
        self._fingerprints = self._read_inputs()
        self.key = _hash(
            self._fingerprints, options, runtime_version, platform.machine(), platform.libc_ver()
        )
        self._file = _cache() / f"{source.stem}-{self.key}.so"

    def load(self) -> ctypes.CDLL:
        if library := self._load_cached():
            return library
        compiler = Compiler(self._source)
        log = self._file.with_suffix(f".{_hash(compiler.identity())}.log")
        earlier_failure = _time_of(log)
        with _files.locked(self._file.with_suffix(".lock"), PATIENCE_SECONDS):
            if library := self._load_cached():
                return library
            self._repeat_failure(log, earlier_failure)
            try:
                library = self._build(compiler)
            except BuildError as failure:
                raise self._explain(failure, _write_log(log, failure)) from None
            _files.remove(log)
            return library

    def _load_cached(self) -> ctypes.CDLL | None:
        # One that is whole but does not load may have been made for another machine's libraries.
        with contextlib.suppress(OSError):
            if sealed := self._read_cached():
                return self._open(sealed, is_cached=True)
        return None

    def _read_cached(self) -> bytes | None:
        sealed = self._file.read_bytes() if self._file.is_file() else b""
        return sealed if sealed == self._seal(sealed[:-_SEAL_BYTES]) else None

    def _repeat_failure(self, log: Path, earlier_failure: float | None) -> None:
        """Raises a lasting failure, or that of the process that this one has waited for."""
        if (failed_at := _time_of(log)) is None:
            return
        with contextlib.suppress(OSError):
            failure = BuildError(log.read_text("utf-8", "replace"))
            is_recent = abs(time.time() - failed_at) < FAILURE_KEPT_SECONDS
            if failed_at != earlier_failure or (failure.is_lasting() and is_recent):
                raise self._explain(failure, log)

    def _build(self, compiler: Compiler) -> ctypes.CDLL:
        with contextlib.suppress(OSError):
            if self._file.exists() and not self._read_cached():
                _log.warning("aclalloc: %s is damaged, and is compiled again", self._file)
        sealed = self._seal(compiler.build(self._options))
        if self._read_inputs() != self._fingerprints:
            raise UnsupportedRuntimeError(
                f"the files that {self._source.name} is made from changed while it was compiled; start again"
            )
        try:
            return self._open(sealed, is_cached=self._store(sealed))
        except OSError as error:
            raise BuildError(f"{self._source} was compiled\nit does not load: {error}\n") from None

    def _store(self, sealed: bytes) -> bool:
        try:
            _files.replace(self._file, sealed)
        except OSError as error:
            _log.warning(
                "aclalloc: %s cannot be written (%s), so every process compiles %s for itself; "
                "set XDG_CACHE_HOME to a folder that can",
                *(self._file, error.strerror, self._source.name),
            )
            return False
        return True

    def _open(self, sealed: bytes, is_cached: bool) -> ctypes.CDLL:
        if is_cached:
            # The cache may lie on a file system that runs no code.
            with contextlib.suppress(OSError):
                return ctypes.CDLL(str(self._file))
        with tempfile.TemporaryDirectory(prefix="aclalloc-", ignore_cleanup_errors=True) as folder:
            (copy := Path(folder, self._file.name)).write_bytes(sealed)
            return ctypes.CDLL(str(copy))

    def _seal(self, code: bytes) -> bytes:
        return code + hashlib.sha256(self.key.encode() + code).digest()

    def _read_inputs(self) -> list[object]:
        return [_files.fingerprint(Path(path)) for path in self._inputs]

    def _explain(self, failure: BuildError, log: Path | None) -> UnsupportedRuntimeError:
        message = f"{self._source.name} could not be built: {failure.cause()}"
        if log is not None:
            is_kept = failure.is_lasting() and log.parent == self._file.parent
            message += f" (the full log is {log}{'; delete it to try again' if is_kept else ''})"
        return UnsupportedRuntimeError(message)


def _cache() -> Path:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "aclalloc").absolute()
    except (OSError, RuntimeError):
        # The user has no home. Nothing can be made here, so each process compiles for itself.
        return Path(os.devnull, "aclalloc")


def _write_log(log: Path, failure: BuildError) -> Path | None:
    text = str(failure).encode(errors="replace")
    with contextlib.suppress(OSError):
        _files.replace(log, text)
        return log
    with contextlib.suppress(OSError):
        _files.replace(elsewhere := Path(tempfile.gettempdir(), f"aclalloc-{log.name}"), text)
        return elsewhere
    return None


def _time_of(file: Path) -> float | None:
    try:
        return file.stat().st_mtime
    except OSError:
        return None


def _hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _forget_other_threads() -> None:
    global _loading
    _loading = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)
