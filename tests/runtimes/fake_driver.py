"""Calls to the fake driver, which aborts the process when two streams race for the same bytes."""

import ctypes
import threading
from ctypes import byref, c_size_t, c_void_p

import aclalloc

NON_BLOCKING = 1
NOT_SUPPORTED = 801
UNKNOWN_ERROR = 999


def process():
    """The symbols of the preloaded bridge, which has the runtime's calls too."""
    return ctypes.CDLL(None)


def call(name, *arguments):
    assert ctypes.CDLL("libcuda.so.1")[name](*arguments) == 0, name


def use_device(device):
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)


def use_new_green_context():
    create = ctypes.CDLL("libcuda.so.1").fakeCudaCreateGreenContext
    create.restype = c_void_p
    call("cuCtxPushCurrent_v2", c_void_p(create(0)))


def new_stream():
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream.value


def destroy_stream(stream):
    call("cuStreamDestroy_v2", c_void_p(stream))


def fill(address, size, byte, stream):
    call("cuMemsetD8Async", c_void_p(address), byte, c_size_t(size), c_void_p(stream))


def hold(stream):
    """Stands for a long kernel. Returns the function that ends it."""
    driver = ctypes.CDLL("libcuda.so.1")
    driver.fakeCudaHoldStream.restype = ctypes.c_uint64
    gate = ctypes.c_uint64(driver.fakeCudaHoldStream(c_void_p(stream)))
    return lambda: driver.fakeCudaReleaseGate(gate)


def hold_briefly(stream):
    threading.Timer(0.5, hold(stream)).start()


def delay(stream):
    """Work of half a second, which ends also while a waiting thread holds the GIL."""
    call("cuLaunchHostFunc", c_void_p(stream), ctypes.CDLL(None).usleep, c_void_p(500_000))


def peek(address):
    byte = ctypes.c_ubyte()
    ctypes.CDLL("libcuda.so.1").fakeCudaPeek(byref(byte), c_void_p(address), c_size_t(1))
    return byte.value


def finish():
    """Runs all queued work, so that any race in it is found."""
    call("cuCtxSynchronize")


def report_ended_graphs():
    """A driver does this by itself, some time after a graph was destroyed."""
    ctypes.CDLL("libcuda.so.1").fakeCudaFinishAll()


def call_count(name):
    count = ctypes.CDLL("libcuda.so.1").fakeCudaCallCount
    count.restype = ctypes.c_uint64
    return count(name.encode())


def is_started():
    return call_count("cuInit") > 0


def fail_next(name, code=UNKNOWN_ERROR):
    ctypes.CDLL("libcuda.so.1").fakeCudaFailCall(name.encode(), ctypes.c_uint64(1), code, 0)


def fail_from_now(name):
    ctypes.CDLL("libcuda.so.1").fakeCudaFailCall(name.encode(), ctypes.c_uint64(1), UNKNOWN_ERROR, 1)


def stop_failing():
    ctypes.CDLL("libcuda.so.1").fakeCudaClearFailures()


def overwrite_from_another_stream(size):
    """Races with earlier work if the pool hands out that work's bytes too soon."""
    stream = new_stream()
    block = aclalloc.malloc(size, 0, stream)
    fill(block, size, 0xEE, stream)
    finish()
    aclalloc.free(block, 0, stream)
