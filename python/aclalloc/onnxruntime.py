"""Memory for ONNX Runtime's sessions: `cuda_provider` on a GPU, and `session_options` on the CPU."""

import functools
import threading
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_uint32, c_void_p, cast
from typing import Any

from . import _shim
from ._arguments import as_device
from ._default_device import note_cpu_use
from ._errors import Error, UnsupportedRuntimeError
from ._library import address_of, checked
from ._objects import CPU, Device
from ._runtime import require

__all__ = ["cuda_provider", "session_options"]

_CUDA_PROVIDER = "CUDAExecutionProvider"
# With an external allocator the provider runs on the legacy stream, which cannot be captured.
_NEED_A_STREAM = ("user_compute_stream", "has_user_compute_stream", "enable_cuda_graph")

# From this release on, the Python module and the C API share one environment.
_SHARED_ENVIRONMENT = (1, 23)
# Positions in `OrtApi`, which are the same in every release.
_GET_ERROR_MESSAGE, _CREATE_ENV, _RELEASE_ENV, _RELEASE_STATUS, _REGISTER_ALLOCATOR = 2, 3, 92, 93, 176
_LOG_WARNINGS = 2

_get_cuda_alloc = checked("aclallocOrtGetCudaAlloc")
_get_allocator = checked("aclallocOrtGetAllocator")
_registering = threading.Lock()


def cuda_provider(device_id: Device = 0, **options: object) -> tuple[str, dict[str, object]]:
    """An entry for a session's `providers` that takes its GPU memory from aclalloc.

    `options` are the CUDA provider's other options. The session runs on the device's default
    stream, so an allocator that is registered there (handle 1) serves it.
    """
    runtime = require("onnxruntime", (1, 16))
    allocate, device_id = c_void_p(), as_device(device_id)
    _get_cuda_alloc(device_id, byref(allocate))
    ours = {
        "device_id": device_id,
        "gpu_external_alloc": allocate.value,
        "gpu_external_free": address_of("aclallocOrtCudaFree"),
        "gpu_external_empty_cache": address_of("aclallocOrtCudaEmptyCache"),
    }
    for name, value in options.items():
        if name in ours:
            raise Error(f"aclalloc sets {name} itself")
        if name in _NEED_A_STREAM and str(value) not in ("0", "False", "false"):
            raise Error(f"ONNX Runtime does not allow {name} with an external allocator")
    # The runtime would only warn, and then compute on the CPU.
    if _CUDA_PROVIDER not in runtime.get_available_providers():
        raise UnsupportedRuntimeError("this onnxruntime has no CUDA provider; install onnxruntime-gpu")
    return _CUDA_PROVIDER, options | {name: str(value) for name, value in ours.items()}


def session_options(options: Any = None) -> Any:
    """Returns `options`, or new `SessionOptions`, set to take CPU memory from device `aclalloc.CPU`.

    Sessions with other options keep their own arenas. The first call on a machine needs a C compiler.
    """
    runtime = require("onnxruntime", _SHARED_ENVIRONMENT)
    if options is None:
        options = runtime.SessionOptions()
    elif not isinstance(options, runtime.SessionOptions):
        raise TypeError(f"options must be onnxruntime.SessionOptions, not {type(options).__name__}")
    with _registering:
        _register(CPU, 0)
    note_cpu_use()
    options.add_session_config_entry("session.use_env_allocators", "1")
    return options


@functools.cache
def _register(device: int, stream: int) -> None:
    """Gives our `OrtAllocator` to the environment of the Python module's sessions."""
    runtime = require("onnxruntime", _SHARED_ENVIRONMENT)
    shim = _shim.load("onnxruntime_api.c")
    runtime.SessionOptions().register_custom_ops_library(shim._name)
    base = c_void_p.in_dll(shim, "aclalloc_ort_api_base")
    allocator, environment = c_void_p(), c_void_p()
    _get_allocator(base, device, stream, byref(allocator))
    api = _Api(base)
    api.call(_CREATE_ENV, c_int(_LOG_WARNINGS), c_char_p(b"aclalloc"), byref(environment))
    try:
        api.call(_REGISTER_ALLOCATOR, environment, allocator)
    finally:
        api.release(_RELEASE_ENV, environment.value)


class _Api:
    """The runtime's `OrtApi`."""

    def __init__(self, base: c_void_p) -> None:
        get_api = CFUNCTYPE(c_void_p, c_uint32)(cast(base, POINTER(c_void_p))[0])
        self._table = cast(get_api(_SHARED_ENVIRONMENT[1]), POINTER(c_void_p))

    def call(self, position: int, *arguments: object) -> None:
        """Calls a function that returns a status."""
        status = CFUNCTYPE(c_void_p)(self._table[position])(*arguments)
        if status:
            reason = CFUNCTYPE(c_char_p, c_void_p)(self._table[_GET_ERROR_MESSAGE])(status)
            self.release(_RELEASE_STATUS, status)
            raise Error(f"ONNX Runtime refused the allocator: {reason.decode(errors='replace')}")

    def release(self, position: int, handle: int | None) -> None:
        CFUNCTYPE(None, c_void_p)(self._table[position])(handle)
