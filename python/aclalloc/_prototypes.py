"""The result and the parameters of each function of the library that the package calls.

A test holds this table against the C headers.
"""

from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

PressureCallback = CFUNCTYPE(c_int32, c_int32, c_char_p, c_size_t, c_void_p)

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "aclallocAddPressureCallback": (c_int, PressureCallback, c_void_p),
    "aclallocAddRuntimeStream": (c_int, c_uint32, c_int32, c_void_p, c_uint32),
    "aclallocAttach": (c_int, c_void_p, c_char_p),
    "aclallocCheckBlocks": (c_int, POINTER(c_uint64)),
    "aclallocCloseFrameScope": (c_int, c_size_t),
    "aclallocConfigure": (c_int, c_char_p),
    "aclallocConfigureTag": (c_int, c_char_p, c_char_p),
    "aclallocDetach": (c_int, c_void_p),
    "aclallocEndStream": (c_int, c_void_p),
    "aclallocFollowFrames": (c_int, c_void_p, POINTER(c_size_t), c_size_t, c_size_t),
    "aclallocFollowOnlyOwnFrames": (c_int,),
    "aclallocFollowPython": (c_int, c_void_p, POINTER(c_size_t), c_size_t, c_char_p),
    "aclallocFree": (c_int, c_void_p, c_void_p),
    "aclallocFreeAfterDevice": (c_int, c_void_p),
    "aclallocFreeOnDevice": (c_int, c_void_p, c_int32, c_void_p),
    "aclallocFreeOnOwnStream": (c_int, c_void_p),
    "aclallocGetCpuStream": (c_void_p,),
    "aclallocGetCurrentGpu": (c_int, POINTER(c_int32)),
    "aclallocGetMemoryInfo": (c_int, c_int32, POINTER(c_size_t), POINTER(c_size_t)),
    "aclallocGetMetrics": (c_int, POINTER(c_char_p)),
    "aclallocGetScopeTag": (c_char_p,),
    "aclallocGetSnapshot": (c_int, POINTER(c_char_p)),
    "aclallocGetStat": (c_int, c_int32, c_char_p, c_char_p, POINTER(c_uint64)),
    "aclallocGetStatName": (c_char_p, c_size_t),
    "aclallocGetTagName": (c_char_p, c_size_t),
    "aclallocGetTagStatName": (c_char_p, c_size_t),
    "aclallocGetVersion": (c_char_p,),
    "aclallocMallocForAnyStream": (c_int, POINTER(c_void_p), c_size_t, c_int32, c_void_p),
    "aclallocMallocForRuntime": (c_int, POINTER(c_void_p), c_size_t, c_uint32, c_int32, c_void_p),
    "aclallocMallocOnDevice": (c_int, POINTER(c_void_p), c_size_t, c_int32, c_void_p),
    "aclallocNotePythonExit": (c_int,),
    "aclallocOpenFrameScope": (c_int, POINTER(c_size_t), c_void_p, c_char_p),
    "aclallocOrtGetAllocator": (c_int, c_void_p, c_int32, c_void_p, POINTER(c_void_p)),
    "aclallocOrtGetCudaAlloc": (c_int, c_int32, POINTER(c_void_p)),
    "aclallocPopTag": (c_int,),
    "aclallocPushTag": (c_int, c_char_p),
    "aclallocRecordStream": (c_int, c_void_p, c_void_p),
    "aclallocRemovePressureCallback": (c_int, PressureCallback, c_void_p),
    "aclallocResetPeaks": (c_int, c_int32),
    "aclallocSleep": (c_int, c_int32, c_char_p, c_uint32),
    "aclallocTakeLastError": (c_char_p, POINTER(c_char_p)),
    "aclallocTorchAbandonCaptures": (None,),
    "aclallocTorchDetach": (c_int, c_void_p),
    "aclallocTorchEmptyCache": (None,),
    "aclallocTorchTrustStream": (c_int, c_int, c_void_p),
    "aclallocTrim": (c_int, c_int32, c_size_t, POINTER(c_size_t)),
    "aclallocWaitForDevice": (c_int, c_int32),
    "aclallocWake": (c_int, c_int32, c_char_p),
    "aclrtGetSocName": (c_char_p,),
}
