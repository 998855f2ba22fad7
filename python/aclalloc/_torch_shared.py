"""A module whose weights a group of processes holds once.

It takes three kinds of key. One on the CPU has the module's description, and one for each device has its
tensors there. The third is never published: whoever is its first may run the loader.
"""

import contextlib
import ctypes
import gc
import hashlib
import pickle
import weakref
from collections.abc import Callable
from typing import Any

from . import _torch_read_only
from ._arguments import as_text
from ._control import stat, trim
from ._errors import Error, OutOfMemoryError
from ._objects import CPU
from ._shared import Shared, find_shared, open_shared
from ._torch_description import Description, put_together, take_apart

# The description, with its own data and that of each place.
Held = tuple[Description, Shared, dict[str, Shared]]


def shared(torch: Any, key: str, loader: Callable[[], Any]) -> Any:
    if not as_text(key, "key"):
        raise Error("key is empty")
    if not callable(loader):
        raise TypeError(f"loader must be a function that returns the module, not {type(loader).__name__}")
    if (held := _find(key)) is None:
        with open_shared(f"{key} (loading)", 1, CPU):
            held = _find(key) or _load(torch, key, loader)
    description, described, data = held
    keeper = _Keeper(key, [described, *data.values()])
    wholes = {place: _storage_at(torch, shared, place, keeper) for place, shared in data.items()}
    module, tensors = put_together(torch, description, wholes)
    _torch_read_only.protect(torch, tensors)
    return module


def _key_of(key: str, description: Description, place: str) -> str:
    """Tensors that are laid out differently never meet under one key."""
    return f"{key} ({place} {hashlib.sha256(repr(description.storages).encode()).hexdigest()[:8]})"


def _find(key: str) -> Held | None:
    with contextlib.ExitStack() as undo:
        if (described := find_shared(f"{key} (module)", CPU)) is None:
            return None
        undo.enter_context(described)
        description, data = pickle.loads(ctypes.string_at(described.address, described.size)), {}
        for place in description.sizes:
            if (found := find_shared(_key_of(key, description, place), place)) is None:
                return None
            data[place] = undo.enter_context(found)
        undo.pop_all()
    return description, described, data


def _load(torch: Any, key: str, loader: Callable[[], Any]) -> Held:
    description, storages = take_apart(torch, loader())
    with contextlib.ExitStack() as undo:
        data = {}
        for place in description.sizes:
            data[place] = undo.enter_context(_open(torch, key, description, place, storages))
            if data[place].is_first:
                _fill(torch, data[place], description, place, storages)
        pickled = pickle.dumps(description)
        name = f"{key} (module)"
        described = undo.enter_context(find_shared(name, CPU) or open_shared(name, len(pickled), CPU))
        if described.is_first:
            ctypes.memmove(described.address, pickled, len(pickled))
            described.publish()
        storages.clear()
        _give_back_private_copy(torch, description)
        undo.pop_all()
    return description, described, data


def _open(torch: Any, key: str, description: Description, place: str, storages: list[Any]) -> Shared:
    """With no room for two copies, the loader's goes by way of host memory that lies outside the pools."""
    arguments = _key_of(key, description, place), description.sizes[place], place
    try:
        return open_shared(*arguments)
    except OutOfMemoryError:
        if place == "cpu" and not stat("live_bytes", device=CPU):
            raise
    if place != "cpu":
        torch.cuda.synchronize(place)
    for number, (its_place, _, size) in enumerate(description.storages):
        if its_place == place and size:
            outside = torch.frombuffer(bytearray(size), dtype=torch.uint8).untyped_storage()
            storages[number] = outside.copy_(storages[number])
    _give_back_private_copy(torch, description)
    return open_shared(*arguments)


def _fill(torch: Any, data: Shared, description: Description, place: str, storages: list[Any]) -> None:
    if place != "cpu":
        # The loader may have used any stream.
        torch.cuda.synchronize(place)
    whole = _storage_at(torch, data, place, None)
    for (its_place, offset, size), storage in zip(description.storages, storages, strict=True):
        if its_place == place and size:
            whole[offset : offset + size].copy_(storage)
    data.publish()


def _give_back_private_copy(torch: Any, description: Description) -> None:
    gc.collect()
    if "cpu" in description.sizes:
        trim(device=CPU)
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    if set(description.sizes) - {"cpu"}:
        torch.cuda.empty_cache()


def _storage_at(torch: Any, data: Shared, place: str, keeper: object) -> Any:
    """The storage keeps `keeper` alive, and so does each slice of it."""
    if place == "cpu":
        on_cpu = (ctypes.c_char * data.size).from_address(data.address)
        vars(on_cpu)["keeper"] = keeper
        return torch.frombuffer(on_cpu, dtype=torch.uint8).untyped_storage()
    return torch.as_tensor(_OnGpu(data, keeper), device=place).untyped_storage()


class _OnGpu:
    def __init__(self, data: Shared, keeper: object) -> None:
        self.keeper = keeper
        # PyTorch refuses an array that calls itself read-only.
        place = {"data": (data.address, False), "shape": (data.size,)}
        self.__cuda_array_interface__ = place | {"typestr": "|u1", "version": 2}


class _Keeper:
    """Holds a module's keys open for as long as any of its tensors lives."""

    def __init__(self, key: str, held: list[Shared]) -> None:
        ranges = [range(data.address, data.address + data.size) for data in held]
        _torch_read_only.keys[id(self)] = key, ranges
        # At exit other handlers may still use the tensors.
        weakref.finalize(self, _close, id(self), held).atexit = False  # type: ignore[misc]


def _close(keeper: int, held: list[Shared]) -> None:
    del _torch_read_only.keys[keeper]
    for data in held:
        data.close()
