"""The settings `tag` and `budget` for the whole process."""

import ctypes
import os

import fake_driver
import pytest
from processes import ON_FAKE, MiB, isolated

import aclalloc


def live(tag, device=0):
    return aclalloc.stat("live_bytes", device, tag=tag)


@isolated(ON_FAKE, ACLALLOC_CONFIG="tag=chat,budget=8MiB")
def test_it_takes_the_blocks_that_have_no_other_tag():
    assert aclalloc.tags() == ["chat"]
    fake_driver.use_device(0)
    bare, attached, direct, local, named = streams = [fake_driver.new_stream() for _ in range(5)]
    aclalloc.attach(attached)
    aclalloc.attach(direct, allocator="direct")
    aclalloc.attach(local, allocator="thread_local")
    aclalloc.attach(named, tag="other")
    for stream in [0, *streams]:
        aclalloc.malloc(MiB, 0, stream)
    with aclalloc.tag("scoped"):
        aclalloc.malloc(16 * MiB, 0, bare)
    assert [live(tag) for tag in ("chat", "other", "scoped")] == [5 * MiB, MiB, 16 * MiB]

    # The budget holds on each device apart, and outlasts the attachments.
    aclalloc.detach(attached)
    with pytest.raises(aclalloc.OutOfMemoryError, match='tag "chat".*budget is 8388608'):
        aclalloc.malloc(4 * MiB, 0)
    for device in (1, aclalloc.CPU):
        aclalloc.malloc(8 * MiB, device)
        assert live("chat", device) == 8 * MiB


@isolated(ON_FAKE, ACLALLOC_CONFIG="backend=host,budget=1MiB")
def test_the_programs_own_settings_override_the_environments_and_reach_a_fork():
    aclalloc.configure_tag("process", budget="2MiB")
    aclalloc.configure(limit="1GiB")
    assert aclalloc.stat("budget_bytes", tag="process") == 2 * MiB
    aclalloc.configure(budget="1MiB")
    if os.fork() == 0:
        aclalloc.malloc(1000, aclalloc.CPU)
        os._exit((live("process"), aclalloc.stat("budget_bytes", 0, tag="process")) != (1000, MiB))
    assert os.wait()[1] == 0
    aclalloc.configure(budget=None)
    aclalloc.malloc(4 * MiB, aclalloc.CPU)


@isolated(ON_FAKE, ACLALLOC_CONFIG="tag=first")
def test_a_bad_string_changes_neither_the_tag_nor_the_budget():
    for settings in ("tag=second,budget=1,limit=much", "tag=second,budget=1,trace=/nonexistent/trace.csv"):
        with pytest.raises(aclalloc.Error):
            aclalloc.configure(settings)
    aclalloc.malloc(MiB, 0)
    assert live("first") == MiB


@isolated(ON_FAKE, ACLALLOC_CONFIG="reserve=64MiB,tag=chat")
def test_it_uses_the_floor_of_the_process():
    aclalloc.malloc(32 * MiB, 0)
    assert aclalloc.stat("reserved_bytes") == 64 * MiB


@isolated(ON_FAKE)
def test_a_new_tag_holds_at_once_for_a_stream_that_is_warm():
    def allocate_warm():
        for _ in range(3):
            aclalloc.free(aclalloc.malloc(1000, aclalloc.CPU), aclalloc.CPU)
        aclalloc.malloc(1000, aclalloc.CPU)

    for settings in ("tag=none", "tag=a", "tag=b", "tag=none"):
        aclalloc.configure(settings)
        allocate_warm()
    assert [live(tag, aclalloc.CPU) for tag in ("a", "b", None)] == [1000, 1000, 4000]


@isolated(ON_FAKE, ACLALLOC_CONFIG="tag=chat")
def test_it_takes_a_segment_that_lies_in_a_pool_of_graphs():
    library, segment = ctypes.CDLL(str(aclalloc.library_path())), ctypes.c_void_p()
    pool = ctypes.c_uint64(1), ctypes.c_uint64(0)
    library.aclallocTorchBeginCapture(0, *pool, None)
    library.aclallocTorchEndCapture(0, *pool)
    size = ctypes.c_size_t(2 * MiB)
    assert library.aclallocTorchMallocSegment(ctypes.byref(segment), size, 0, None, *pool) == 0
    assert live("chat") == 2 * MiB
