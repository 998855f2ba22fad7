"""NVIDIA's `cuda.core`."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from ._arguments import as_device, as_size
from ._control import configure, trim
from ._errors import INVALID_DEVICE, INVALID_PARAM, Error, OutOfMemoryError
from ._immortal import immortal
from ._library import current_gpu
from ._memory import free_for_good, malloc, malloc_for_any_stream
from ._objects import LEGACY_STREAM, PER_THREAD_STREAM, Device
from ._runtime import require

__all__ = ["install", "resource"]

# Earlier buffers cannot be told which stream frees them.
_OLDEST = (1, 2)

# For each call of `install`: whether it covers a GPU, and by `id` the Device objects that have been set since.
_installs: list[tuple[Callable[[int], bool], weakref.WeakValueDictionary[int, Any]]] = []


def install(devices: Iterable[Device] | None = None) -> None:
    """Makes the pool the `memory_resource` of these GPUs, or of all, on every thread. It does not start CUDA.

    Existing buffers keep their resource, and the program can still set another.
    """
    numbers = None if devices is None else {_as_gpu(device) for device in devices}
    _follow_installs()
    _installs.append((lambda gpu: numbers is None or gpu in numbers, weakref.WeakValueDictionary()))


def resource(device: Device = "cuda") -> Any:
    """The `cuda.core.MemoryResource` over the pool of one GPU, by default the current one."""
    return _resource_of(_as_gpu(device))


def _as_gpu(device: Device) -> int:
    if (number := as_device(device)) < 0:
        raise Error(f"cuda.core needs a GPU, and {device!r} is none", INVALID_DEVICE)
    return number


def _allocate(size: int, gpu: int, stream: int) -> int:
    """cuda.core lets another GPU's stream allocate, which is in no order with the memory's last user."""
    try:
        if stream > PER_THREAD_STREAM or current_gpu() == gpu:
            return malloc(size, gpu, stream)
    except Error as error:
        if error.code != INVALID_PARAM:
            raise
    return malloc_for_any_stream(size, gpu)


@functools.cache
def _core() -> Any:
    return require("cuda.core", _OLDEST)


@functools.cache
def _follow_installs() -> None:
    """Each thread has Device objects of its own, so each is given the pool when it is first asked."""
    own = _core().Device.memory_resource

    def latest_install(device: Any) -> Any:
        return next((seen for covers, seen in reversed(_installs) if covers(device.device_id)), None)

    def get(device: Any) -> Any:
        if (seen := latest_install(device)) is not None and id(device) not in seen:
            put(device, _resource_of(device.device_id))
        return own.fget(device)

    def put(device: Any, chosen: Any) -> None:
        own.fset(device, chosen)
        if (seen := latest_install(device)) is not None:
            seen[id(device)] = device

    _core().Device.memory_resource = property(get, put, doc=own.__doc__)


@functools.cache
def _resource_of(gpu: int) -> Any:
    # Buffers call it for as long as they live, which may be after this module is cleared.
    return immortal(_resource_type()(gpu))


@functools.cache
def _resource_type() -> Any:
    core = _core()
    # Before 1.3 there is only the general type, in a private module.
    refusal = (
        getattr(core, "CUDAOutOfMemoryError", None) or require("cuda.core._utils.cuda_utils", ()).CUDAError
    )

    def handle_of(stream: Any) -> int:
        if not isinstance(stream, (core.Stream, core.graph.GraphBuilder)):
            raise TypeError(f"stream must be cuda.core's Stream or GraphBuilder, not {type(stream).__name__}")
        return int(stream.__cuda_stream__()[1]) or LEGACY_STREAM

    class PoolResource(core.MemoryResource):  # type: ignore[misc,name-defined]
        """What it lacks of a `DeviceMemoryResource` comes from the driver's pool, which holds none of its memory."""

        is_device_accessible, is_host_accessible, is_managed = True, False, False

        def __init__(self, gpu: int) -> None:
            self._gpu = gpu

        @property
        def device_id(self) -> int:
            return self._gpu

        def allocate(self, size: int, *, stream: Any) -> Any:
            try:
                address = _allocate(as_size(size, "size"), self._gpu, handle_of(stream))
            except OutOfMemoryError as error:
                raise refusal(f"CUDA_ERROR_OUT_OF_MEMORY: {error}") from None
            return core.Buffer.from_handle(address, size, mr=self, stream=stream)

        def deallocate(self, ptr: Any, size: int, *, stream: Any) -> None:
            free_for_good(as_size(int(ptr), "ptr"), handle_of(stream))

        def trim(self, min_bytes_to_keep: int = 0) -> None:
            trim(self._gpu, keep=min_bytes_to_keep)

        @property
        def peer_accessible_by(self) -> Any:
            """The answer can be changed in place, so asking opens the pool to every peer."""
            configure(peers="all")
            return self._drivers_pool.peer_accessible_by

        @peer_accessible_by.setter
        def peer_accessible_by(self, devices: Any) -> None:
            self._drivers_pool.peer_accessible_by = devices
            configure(peers="all")

        @functools.cached_property
        def _drivers_pool(self) -> Any:
            return core.DeviceMemoryResource(self._gpu)

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(core.DeviceMemoryResource, name):
                raise AttributeError(f"aclalloc's memory resource has no attribute {name!r}")
            return getattr(self._drivers_pool, name)

        def __repr__(self) -> str:
            return f"aclalloc.cuda_core.resource({self._gpu})"

    return PoolResource
