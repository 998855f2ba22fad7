"""Tags: their scopes, settings and sleep."""

import functools
from collections.abc import Callable

from ._arguments import as_optional_text, as_text
from ._control import Setting, settings_text
from ._default_device import or_default
from ._library import checked, listed_by
from ._objects import Device
from ._scopes import Scope

_configure_tag = checked("aclallocConfigureTag")
_sleep = checked("aclallocSleep")
_wake = checked("aclallocWake")

_DISCARD, _OWN_STREAMS = 1, 16

sleep_checks: list[Callable[[str, int], None]] = []
"""Each raises if the tag must not sleep on the device, for a reason that only an adapter knows."""


def tag(name: str, /, **settings: Setting) -> Scope:
    """Gives a tag to what a `with` block or a decorated function allocates, and whatever that calls.

    While the block is suspended, at an `await` or a `yield`, other code is not charged. Nor are the
    tasks and threads that it starts, except for `asyncio.to_thread` and PyTorch's backward pass. `settings`
    go to `configure_tag`, and outlast the block.
    """
    if not isinstance(name, str):
        raise TypeError(f'tag must be a string, as in aclalloc.tag("weights"), not {type(name).__name__}')
    return Scope(name, functools.partial(configure_tag, name, **settings) if settings else None)


def configure_tag(tag: str, settings: str = "", /, **more: Setting) -> None:
    """Changes a tag's `budget`, `reserve` or `vmm`, or a model's settings.

    For example: `configure_tag("cache", budget="2GiB")`.
    """
    _configure_tag(as_text(tag, "tag"), settings_text(settings, more))


def tags() -> list[str]:
    """The names of all tags, in alphabetical order."""
    return sorted(listed_by("aclallocGetTagName"))


def sleep(
    tag: str | None = None, *, device: Device = None, discard: bool = False, synchronize: bool = True
) -> None:
    """Gives the memory of a tag, or of the whole pool, back to the driver and keeps its addresses.

    The bytes wait in host memory, unless they are discarded. Nothing may touch the blocks until `wake`.

    It first waits for all work on the device, since runtimes use blocks on streams that they never
    name. `synchronize=False` is your promise that only the streams that the blocks were allocated or
    recorded on still use them.
    """
    flags = (_DISCARD if discard else 0) | (0 if synchronize else _OWN_STREAMS)
    name, number = as_optional_text(tag, "tag"), or_default(device, "sleep")
    if tag is not None:
        for check in sleep_checks:
            check(tag, number)
    _sleep(number, name, flags)


def wake(tag: str | None = None, *, device: Device = None) -> None:
    """Gives a sleeping tag, or all that sleep, memory again at the same addresses."""
    _wake(or_default(device, "wake"), as_optional_text(tag, "tag"))
