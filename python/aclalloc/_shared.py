"""Read-only data of which a group of processes holds one copy."""

from ctypes import byref, c_int32, c_size_t, c_void_p

from ._arguments import as_device, as_size, as_text
from ._errors import Error
from ._library import checked
from ._objects import Device

_open = checked("aclallocOpenShared")
_find = checked("aclallocFindShared")
_publish = checked("aclallocPublishShared")
_close = checked("aclallocCloseShared")


class Shared:
    """`size` bytes at `address`, until `close()` or the end of a `with` block."""

    __module__ = "aclalloc"

    def __init__(self, address: int, size: int, is_first: bool) -> None:
        self.address, self.size = address, size
        # Whether this process is to fill the bytes, which start as zeros, and then to publish them.
        self.is_first = is_first

    def publish(self) -> None:
        """Waits for the device's work, makes the bytes read-only, and lets the others have them."""
        if not self.address:
            raise Error("the shared data has been closed")
        _publish(self.address)

    def close(self) -> None:
        """Gives the address up. If the bytes were not published, the next process becomes the first."""
        if self.address:
            _close(self.address)
            self.address = 0

    def __enter__(self) -> "Shared":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def open_shared(key: str, size: int, device: Device) -> Shared:
    """The group's copy of `key` on a device. It waits while another process is filling that."""
    address, is_first = c_void_p(), c_int32()
    _open(byref(address), as_text(key, "key"), as_size(size, "size"), as_device(device), byref(is_first))
    return Shared(address.value or 0, size, bool(is_first.value))


def find_shared(key: str, device: Device) -> Shared | None:
    """Like `open_shared` for any size, but gives `None` where this process would be the first."""
    address, size = c_void_p(), c_size_t()
    _find(byref(address), byref(size), as_text(key, "key"), as_device(device))
    return Shared(address.value, size.value, False) if address.value else None
