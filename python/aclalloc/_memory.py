"""Blocks by address, which is all that an adapter for a runtime needs."""

from ctypes import byref, c_void_p

from . import _streams
from ._arguments import as_device, as_size, as_stream
from ._default_device import note_cpu_use
from ._errors import Error
from ._library import checked, current_gpu, function
from ._objects import CPU, LEGACY_STREAM, PER_THREAD_STREAM, Device, Stream, device_of_stream

_malloc = checked("aclallocMallocOnDevice")
_malloc_for_any_stream = checked("aclallocMallocForAnyStream")
_malloc_for_runtime = checked("aclallocMallocForRuntime")
_free_after_device = checked("aclallocFreeAfterDevice")
_free = checked("aclallocFreeOnDevice")
_free_on_stream = checked("aclallocFree")
_free_on_own_stream = checked("aclallocFreeOnOwnStream")
_record_stream = checked("aclallocRecordStream")
_wait_for_device = checked("aclallocWaitForDevice")

# By the block's address, and then by their handles. A stream's object destroys it when it dies.
_recorded: dict[int, dict[int, Stream]] = {}


def malloc(size: int, device: Device, stream: Stream = None) -> int:
    """Returns the address of `size` bytes for work on `stream`, or 0 for size 0.

    `device` is a GPU, which never gives host memory, or `"cpu"`. Without a stream it is the device's
    default stream.
    """
    address, number = c_void_p(), as_device(device)
    if number == CPU:
        note_cpu_use()
    _malloc(byref(address), as_size(size, "size"), number, as_stream(stream, number))
    return address.value or 0


def malloc_for_any_stream(size: int, device: int) -> int:
    """Like `malloc` on the default stream, but waits for the work that is queued there."""
    address = c_void_p()
    _malloc_for_any_stream(byref(address), as_size(size, "size"), as_device(device), None)
    return address.value or 0


def malloc_for_runtime(size: int, runtime: int, device: int, stream: int) -> int:
    """Like `malloc`, for `free_on_own_stream`. The block leaves its stream only after all of the runtime's."""
    address = c_void_p()
    _malloc_for_runtime(
        byref(address), as_size(size, "size"), runtime, as_device(device), as_size(stream, "stream")
    )
    return address.value or 0


def free(address: int, device: Device, stream: Stream = None) -> None:
    """Frees what `malloc` returned, after the work now queued on `stream`. It does not wait."""
    address, number = as_size(address, "address"), as_device(device)
    handle = as_stream(stream, number)
    # Taken out first, since another thread may get the address at once.
    recorded = _recorded.pop(address, None)
    try:
        _free(address, number, handle)
    except Error:
        if recorded:
            _recorded[address] = recorded
        raise


def free_on_own_stream(address: int) -> None:
    """Frees on the allocation's stream, which may be gone."""
    _free_on_own_stream(as_size(address, "address"))


def free_after_device(address: int) -> None:
    """Frees with the safety of `cudaFree`, but without its wait. Only a bad address makes it fail."""
    _free_after_device(as_size(address, "address"))


def free_for_good(address: int, stream: int) -> None:
    """For a runtime that never tries a free again. A default stream is that of the current GPU."""
    try:
        _free_on_stream(address, stream)
    except Error:
        free_after_device(address)


def record_stream(address: int, stream: Stream) -> None:
    """Declares that `stream` uses the block too. The stream must live until the block is freed.

    Its object is kept alive until `free`. A default stream is that of the current GPU.
    """
    address, handle = as_size(address, "address"), as_stream(stream) or LEGACY_STREAM
    if handle <= PER_THREAD_STREAM and (own := device_of_stream(stream)) is not None and own != current_gpu():
        raise Error(f"stream is a default stream of device {own}; make that device current first")
    _record_stream(address, handle)
    if address and handle > PER_THREAD_STREAM and _streams.must_be_kept(stream):
        _recorded.setdefault(address, {})[handle] = stream


def wait_for_device(device: int) -> None:
    """Waits for every runtime's work. It raises rather than spoil a graph capture."""
    _wait_for_device(as_device(device))


def cpu_stream() -> int:
    """The handle on which to attach or register an allocator for `CPU`."""
    return int(function("aclallocGetCpuStream")())
