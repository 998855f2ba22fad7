"""The package's exceptions."""

import builtins

INVALID_PARAM = 100000
INVALID_DEVICE = 107001
WAIT_TIMEOUT = 107019
NOT_SUPPORTED = 207000
OUT_OF_MEMORY = 207001
NO_DEVICE = 207004


class Error(RuntimeError):
    """A failed call. `code` is CANN's error number."""

    # Tracebacks then show the name that a program catches.
    __module__ = "aclalloc"

    def __init__(self, message: str, code: int = INVALID_PARAM) -> None:
        super().__init__(message)
        self.code = code


class OutOfMemoryError(Error):
    """The device or the limit has no room. Free something and try again."""

    __module__ = "aclalloc"

    def __init__(self, message: str, code: int = OUT_OF_MEMORY) -> None:
        super().__init__(message, code)


class TimeoutError(Error, builtins.TimeoutError):
    """A caller's turn in a model did not come in time."""

    __module__ = "aclalloc"

    def __init__(self, message: str, code: int = WAIT_TIMEOUT) -> None:
        super().__init__(message, code)


class UnsupportedRuntimeError(Error):
    """A runtime is missing, or its version or build lacks what the adapter needs."""

    __module__ = "aclalloc"

    def __init__(self, message: str, code: int = NOT_SUPPORTED) -> None:
        super().__init__(message, code)
