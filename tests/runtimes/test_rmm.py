"""RMM's real resources and buffers on the fake driver.

RMM has NVIDIA's runtime built in, which starts on no other driver, so the tests queue the work.
"""

import gc
import sys
import types

import fake_driver
import pytest
from processes import NO_GPU, ON_BRIDGE, MiB, isolated, run_function

import aclalloc

SIZE = 8 * MiB


def new_stream():
    from rmm.pylibrmm.stream import Stream

    fake_driver.use_device(0)
    handle = fake_driver.new_stream()
    return Stream(types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))), handle


@isolated(ON_BRIDGE, ACLALLOC_CONFIG="limit=16MiB")
def test_each_device_gets_a_resource():
    import rmm

    aclalloc.rmm.install(devices=[0, 1])
    for device in (0, 1):
        resource = rmm.mr.get_per_device_resource(device)
        address = resource.allocate(SIZE)
        assert address % 256 == 0 and aclalloc.stat("live_bytes", device) == SIZE
        with pytest.raises(MemoryError, match="out_of_memory.*the limit is 16777216"):
            resource.allocate(2 * SIZE)
        resource.deallocate(address + 256, SIZE)
        resource.deallocate(address, SIZE)
        assert aclalloc.stat("live_bytes", device) == 0 and resource.allocate(0) == 0
    with pytest.raises(RuntimeError, match="no device 5"):
        aclalloc.rmm.resource(5).allocate(SIZE)
    with pytest.raises(aclalloc.Error, match="no GPU -1"):
        aclalloc.rmm.resource(aclalloc.CPU)


@isolated(ON_BRIDGE, ACLALLOC_CONFIG="limit=8MiB")
def test_a_free_is_ordered_on_the_stream_that_it_names():
    import rmm

    resource = aclalloc.rmm.resource()
    stream, handle = new_stream()
    buffer = rmm.DeviceBuffer(size=SIZE, stream=stream, mr=resource)
    fake_driver.fill(buffer.ptr, SIZE, 1, handle)
    del buffer
    fake_driver.overwrite_from_another_stream(SIZE)

    address = resource.allocate(SIZE)
    fake_driver.finish()
    fake_driver.fill(address, SIZE, 2, handle)
    resource.deallocate(address, SIZE, stream)
    fake_driver.overwrite_from_another_stream(SIZE)


@isolated(ON_BRIDGE, ACLALLOC_CONFIG="limit=8MiB")
def test_a_free_whose_driver_call_fails_loses_no_block():
    resource = aclalloc.rmm.resource()
    stream, handle = new_stream()
    address = resource.allocate(SIZE, stream)
    fake_driver.fill(address, SIZE, 1, handle)
    fake_driver.fail_next("cuEventRecord")
    resource.deallocate(address, SIZE, stream)
    fake_driver.overwrite_from_another_stream(SIZE)


@isolated(NO_GPU)
def test_without_a_driver_rmm_gets_no_host_memory():
    with pytest.raises(aclalloc.Error, match="no usable GPU"):
        aclalloc.rmm.install()
    with pytest.raises(RuntimeError, match="needs GPU memory"):
        aclalloc.rmm.resource().allocate(SIZE)


@isolated(ON_BRIDGE)
def test_a_buffer_in_a_cycle_is_freed_by_the_collector_or_at_exit():
    import rmm

    def in_a_cycle():
        resource = aclalloc.rmm.resource()
        cycle = [rmm.DeviceBuffer(size=SIZE, stream=new_stream()[0], mr=resource)]
        cycle.append(cycle)
        return cycle

    in_a_cycle()
    gc.collect()
    assert aclalloc.stat("live_bytes") == 0
    sys.cycle = in_a_cycle()


def leave_a_buffer_to_the_exit():
    import rmm

    sys.buffer = rmm.DeviceBuffer(size=SIZE, stream=new_stream()[0], mr=aclalloc.rmm.resource())


def test_a_free_during_exit_is_silent():
    assert run_function(leave_a_buffer_to_the_exit, env=ON_BRIDGE).stderr == ""
