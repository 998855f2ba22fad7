"""NVTX's memory annotations, as a tool that is built against NVIDIA's headers receives them."""

import ctypes
import os
import random

import fake_driver
import native_programs
import pytest
from processes import HERE, ON_FAKE, MiB, run, run_function

import aclalloc


@pytest.fixture(scope="module")
def under_tool(tmp_path_factory):
    tool = tmp_path_factory.mktemp("nvtx") / "libtool.so"
    headers = native_programs._folder_of("nvidia") / "cu13/include"
    compiler = [*native_programs.COMPILERS[".c"], *native_programs.OPTIONS, "-shared", "-fPIC"]
    run(*compiler, f"-isystem{headers}", HERE / "native/nvtx_tool.c", "-o", tool)
    return ON_FAKE | {"NVTX_INJECTION64_PATH": str(tool), "ACLALLOC_LOG": "warn"}


def is_fault(address):
    return bool(ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"]).isFault(ctypes.c_void_p(address)))


def allocate_and_free_at_random():
    aclalloc.malloc(5, aclalloc.CPU)
    live, choose = {}, random.Random(0)
    for step in range(500):
        size = 2 * int(2 ** choose.uniform(0, 23)) + 1
        live[aclalloc.malloc(size, step % 2)] = size, step % 2
        for block, (size, _) in live.items():
            assert [is_fault(block + at) for at in (0, size - 1, size)] == [False, False, True]
        if len(live) > 10:
            block = choose.choice(list(live))
            aclalloc.free(block, live.pop(block)[1])
            assert is_fault(block)
        if step % 50 == 0:
            aclalloc.trim(0)


def free_in_a_capture():
    aclalloc.malloc(1, 0)
    fake_driver.use_device(0)
    stream = fake_driver.new_stream()
    fake_driver.call("cuStreamBeginCapture_v2", ctypes.c_void_p(stream), 2)
    aclalloc.free(large := aclalloc.malloc(4096, 0, stream), 0, stream)
    aclalloc.free(small := aclalloc.malloc(100, 0, stream), 0, stream)
    fake_driver.call("cuStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(ctypes.c_void_p()))
    assert small == large and [is_fault(large + at) for at in (0, 100, 4095, 4096)] == [False] * 3 + [True]


def free_with_guards():
    aclalloc.configure(debug=True)
    aclalloc.free(block := aclalloc.malloc(1000, 0), 0)
    assert [is_fault(block + at) for at in (-512, 0, 1511, 1512)] == [False] * 3 + [True]


def sleep_on_pages():
    aclalloc.malloc(MiB, 0)
    aclalloc.sleep(device=0)
    assert aclalloc.stat("asleep_bytes", 0) == MiB


def test_exactly_the_live_blocks_may_be_touched(under_tool):
    assert run_function(allocate_and_free_at_random, env=under_tool).stderr.count("vmm is off") == 1


def test_a_graph_and_the_debug_checks_may_touch_their_freed_blocks(under_tool):
    run_function(free_in_a_capture, env=under_tool)
    run_function(free_with_guards, env=under_tool)


@pytest.mark.parametrize(
    "change",
    [
        {"TOOL_IS_A_PROFILER": "1"},
        {"NSYS_PROFILING_SESSION_ID": "1"},
        {"NV_COMPUTE_PROFILER_PERFWORKS_DIR": "."},
        {"NVTX_INJECTION64_PATH": "libm.so.6"},
        {"ACLALLOC_CONFIG": "vmm=on"},
    ],
)
def test_the_pool_keeps_its_pages_under_other_tools_or_if_asked(under_tool, change):
    assert "vmm is off" not in run_function(sleep_on_pages, env=under_tool | change).stderr
