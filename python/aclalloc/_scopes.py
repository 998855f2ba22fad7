"""What `tag()` returns: a `with` block or a decorator that charges the code inside it."""

import functools
import sys
import types
from collections.abc import Callable

from ._arguments import as_text
from ._carry import follow_to_thread
from ._decorate import Function, decorate
from ._errors import Error
from ._frames import FrameScopes, tags_by_frame
from ._library import checked
from ._owners import is_plain_with, owners

_push_tag = checked("aclallocPushTag")
_pop_tag = checked("aclallocPopTag")
_open_in_frame = checked("aclallocOpenFrameScope")

_MOST_NAMES = 4096

_names: set[str] = set()
watchers: list[Callable[[], None]] = []
"""Each is called inside every scope, when that has just opened."""


def may_have_given(name: str) -> bool:
    """Whether the tag has had a scope. Beyond some thousands, they are no longer told apart."""
    return name in _names or len(_names) >= _MOST_NAMES


def announce(name: str, close: Callable[[], None]) -> None:
    """To be called inside a scope that has just opened. It is closed again if a watcher fails."""
    if len(_names) < _MOST_NAMES:
        _names.add(name)
    try:
        follow_to_thread()
        for watcher in watchers:
            watcher()
    except BaseException:
        close()
        raise


class Scope:
    """`prepare` is called before each opening. The scope also counts in the frame `body`."""

    def __init__(self, name: str, prepare: Callable[[], None] | None, body: types.FrameType | None = None):
        self._name, self._prepare, self._body = name, prepare, body
        self._close: Callable[[], None] | None = None

    def __enter__(self) -> None:
        if self._close is not None:
            raise Error(f"this scope of {self._name!r} is open already; call tag() for each `with`")
        if self._prepare is not None:
            self._prepare()
        name, frame = as_text(self._name, "tag"), sys._getframe(1)
        if is_plain_with(frame):
            _push_tag(name)
            self._close = _pop_tag
        else:
            frames = owners(frame, tags_by_frame)
            self._close = FrameScopes(
                _open_in_frame, name, [self._body, *frames] if self._body else frames
            ).close
        announce(self._name, self.__exit__)

    def __exit__(self, *_exception: object) -> None:
        close, self._close = self._close, None
        if close is not None:
            close()

    def __call__(self, function: Function) -> Function:
        return decorate(function, functools.partial(Scope, self._name, self._prepare))
