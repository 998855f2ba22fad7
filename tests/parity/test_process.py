"""The start and the end of a process, and what a tensor's storage asks of its allocator."""

import ctypes
import gc
import io
import multiprocessing
import os
import sys

import fake_driver
import pytest
import snapshots
import torch
from side import install, same
from snapshots import counts
from tensors import LARGE, SMALL, capture, empty, filled, holds, relay, together

import aclalloc.vllm


def test_nothing_starts_cuda_before_its_first_use():
    def use_cuda():
        assert holds(filled(7), 7)

    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats(0) == {} and torch.accelerator.memory_allocated(0) == 0
    assert not torch.ones(3).is_pinned() and not fake_driver.is_started()
    (child := multiprocessing.get_context("fork").Process(target=use_cuda)).start()
    child.join()
    assert child.exitcode == 0


def test_the_first_use_imports_no_compiler():
    for name in [name for name in sys.modules if name.split(".")[0] == "triton"]:
        del sys.modules[name]
    empty()
    assert "triton" not in sys.modules


def test_a_device_that_is_not_used_gets_no_context():
    """Each would cost hundreds of MiB on a card that belongs to another rank."""
    torch.cuda.set_device(1)
    snapshots.record()
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        kept = filled(7)
    graph, _ = capture(relay, kept)
    torch.cuda.mem_get_info(), torch.cuda.memory_stats(0), torch.cuda.reset_peak_memory_stats(0)
    snapshots.check()
    del graph, _
    torch.cuda.empty_cache()
    assert [torch._C._cuda_hasPrimaryContext(device) for device in (0, 1)] == [False, True]


def test_threads_start_their_devices_at_once():
    made = together(lambda: filled(0, device=0), lambda: filled(1, device=1))
    assert holds(made[0], 0) and holds(made[1], 1)


def test_a_forked_child_may_drop_its_parents_tensors():
    """A data loader's workers inherit them."""
    tensors = [filled(7)]
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        tensors.append(filled(9))
    (child := multiprocessing.get_context("fork").Process(target=tensors.clear)).start()
    child.join()
    assert child.exitcode == 0 and holds(tensors[0], 7) and holds(tensors[1], 9)


def test_everything_may_be_left_to_the_exit():
    snapshots.record()
    torch._C._cuda_attach_out_of_memory_observer(print)
    sys.kept = [filled(7), capture(filled, 7), torch.cuda.MemPool()]
    with torch.cuda.use_mem_pool(sys.kept[-1]):
        sys.kept.append(filled(9))
    sys.kept[0].record_stream(torch.cuda.Stream())
    gc.unfreeze()
    ctypes.pythonapi.Py_Exit(0)


@pytest.mark.installs_itself
def test_vllms_entry_point_may_come_after_the_first_tensors():
    earlier, dropped, reader = filled(7), filled(8), torch.cuda.Stream()
    graph, output = capture(relay, earlier)
    os.environ["ACLALLOC_VLLM"] = "1"
    install(aclalloc.vllm.register)
    reader.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(reader):
        copy = dropped.clone()
    dropped.record_stream(reader)
    del dropped
    later = [filled(9) for _ in range(3)]
    graph.replay()
    torch.cuda.synchronize()
    assert holds(output, 7) and holds(copy, 8) and all(holds(tensor, 9) for tensor in later)
    same(torch.cuda.memory_allocated())
    snapshots.check()


def test_a_storage_is_resized_cloned_and_saved():
    tensor = filled(7, SMALL)
    tensor.resize_(LARGE)
    assert holds(tensor[:SMALL], 7) and torch.cuda.memory_allocated() == LARGE
    twin = empty(0).set_(tensor.untyped_storage().clone())
    tensor.untyped_storage().resize_(0)
    torch.save(twin, file := io.BytesIO())
    file.seek(0)
    assert holds(torch.load(file, map_location="cuda:1")[:SMALL], 7)
    same(counts(0)), same(counts(1))


def test_a_lazy_clone_is_copied_at_its_first_write():
    source = filled(7)
    twin = source._lazy_clone()
    assert torch.cuda.memory_allocated() == LARGE
    twin[:SMALL].copy_(torch.zeros(SMALL, dtype=torch.uint8))
    assert holds(source, 7) and holds(twin[SMALL:], 7) and holds(twin[:SMALL], 0)
    del source, twin
    assert same(counts())["allocation.all.freed"] == 2
