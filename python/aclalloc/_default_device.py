"""The device of a call that names none: device 0, and never the CPU's memory in its place.

Without a GPU the host stands in for device 0 and is the CPU too. A program that keeps CPU memory in the
pool would then get one answer there, and another on a machine with a GPU.
"""

from ._arguments import as_device
from ._errors import NO_DEVICE, Error
from ._library import lacks_gpu
from ._objects import Device

_serves_cpu = False


def note_cpu_use() -> None:
    global _serves_cpu
    _serves_cpu = True


def or_default(device: Device, caller: str) -> int:
    if device is not None:
        return as_device(device)
    if _serves_cpu and lacks_gpu():
        raise Error(
            f'aclalloc.{caller}() means GPU 0 by default, and this process has no GPU; pass device="cpu" '
            "for the CPU's memory",
            NO_DEVICE,
        )
    return 0
