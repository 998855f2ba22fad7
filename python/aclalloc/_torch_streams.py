"""Finds the streams that PyTorch uses, also those on which it only reads and so never calls the allocator.

Its own streams live for ever, and the library may touch them at any time. An external one is touched only
when the program first hands it over, since its owner destroys it without a word.
"""

from typing import Any

from . import _streams
from ._hooks import after
from ._library import function
from ._objects import LEGACY_STREAM

_CUDA = 1
"""`c10::DeviceType::CUDA`."""


def watch(torch: Any) -> None:
    seen: set[tuple[int, int]] = set()
    new_stream = torch.cuda.Stream.__new__

    def note_by_id(stream_id: int, device_index: int, device_type: int) -> None:
        # The default stream always counts. PyTorch wraps its other name too, but cannot say that handle.
        if stream_id > LEGACY_STREAM and device_type == _CUDA and (device_index, stream_id) not in seen:
            names = {"stream_id": stream_id, "device_index": device_index, "device_type": device_type}
            _add(device_index, stream_id, torch._C._CudaStreamBase(**names).cuda_stream)
            seen.add((device_index, stream_id))

    def note(stream: Any) -> None:
        note_by_id(stream.stream_id, stream.device_index, stream.device_type)

    def new_and_note(*arguments: Any, **options: Any) -> Any:
        stream = new_stream(*arguments, **options)
        if "stream_ptr" in options:
            forget_handle(stream.stream_id, stream.device_index)
        note(stream)
        return stream

    def forget_handle(handle: int, device_index: int) -> None:
        """A handle that is wrapped anew may belong to another stream by now."""
        seen.discard((device_index, handle))

    def note_default_stream(*_arguments: Any) -> None:
        """A green context has its own, which the warm path would take for the legacy stream."""
        _streams.note_use(0, torch.cuda.current_stream().device_index)

    torch.cuda.Stream.__new__ = staticmethod(new_and_note)
    after(torch._C, "_cuda_getStreamFromExternal", forget_handle)
    # A `torch.Stream`, or one from C++, shows only when it becomes current.
    after(torch._C, "_cuda_setStream", note_by_id)
    after(torch._C, "_accelerator_setStream", note)
    after(torch.Stream, "__enter__", note)
    after(getattr(torch.cuda, "GreenContext", None), "set_context", note_default_stream)


def _add(device: int, stream_id: int, handle: int) -> None:
    # PyTorch numbers its own streams, and takes the handle of any other for its id.
    if stream_id != handle:
        function("aclallocTorchTrustStream")(device, handle)
    _streams.note_use(handle, device)
