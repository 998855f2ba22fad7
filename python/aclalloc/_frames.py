"""Tag scopes that belong to frames, and so count only while those run.

The library reads the allocating thread's frames itself, without the GIL. So nothing here runs when
a coroutine is suspended or resumed, and the hooks of debuggers and profilers are left alone.
"""

from collections.abc import Callable
from ctypes import addressof, byref, c_size_t, c_void_p
from types import FrameType

from ._interpreter import get_thread, path_to_frames, place_of
from ._library import function

tags_by_frame: dict[int, dict[int, int]] = {}
"""The numbers of the tags that the open scopes began with: by their frame's `id`, and then by the scope's number."""


class FrameScopes:
    """One scope in some frames. The library reads those frames, so this keeps them alive."""

    def __init__(self, open_scope: Callable[..., None], scope: bytes | int, frames: list[FrameType]) -> None:
        scopes: list[tuple[int, FrameType, c_void_p]] = []
        self._scopes = scopes
        close_scope, known = function("aclallocCloseFrameScope"), tags_by_frame

        # It uses no global, since a generator may be closed after this module has been emptied at exit.
        def close() -> None:
            while scopes:
                number, frame, _place = scopes.pop()
                close_scope(number)
                tags = known.get(id(frame), {})
                tags.pop(number, None)
                if not tags:
                    known.pop(id(frame), None)

        self._close = close
        # It raises if the library could not be told of this interpreter.
        path_to_frames()
        number = c_size_t()
        for frame in frames:
            # At the prompt each statement has a frame of its own, so the thread stands in.
            is_prompt = frame.f_back is None and frame.f_code.co_filename.startswith("<stdin")
            place = c_void_p(get_thread()()) if is_prompt else place_of(frame)
            open_scope(byref(number), addressof(place), scope)
            scopes.append((number.value, frame, place))
            known.setdefault(id(frame), {})[number.value] = function("aclallocGetScopeNumber")(None)

    def close(self) -> None:
        self._close()

    def __del__(self) -> None:
        # The block was dropped and not left. But the collector finalizes a cycle in any order, so a
        # generator may yet run the rest of it. An object that is made now is finalized after that.
        if self._scopes:
            self._heir = self._Heir(self._close)

    class _Heir:
        def __init__(self, close: Callable[[], None]) -> None:
            self._close = close

        def __del__(self) -> None:
            self._close()


def open_tags() -> set[int]:
    """The tags of the scopes that any frame has open, running or not."""
    return {tag for tags in tags_by_frame.copy().values() for tag in tags.copy().values()}
