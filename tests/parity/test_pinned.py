"""Pinned host memory, which `install()` serves from the pinned pool."""

import multiprocessing

import fake_driver
import pytest
import torch
from processes import MiB
from side import install, is_ours, needs, same
from tensors import LARGE, SMALL, capture, empty, holds, overlap, range_of, release_everything

import aclalloc


def pinned(byte, size=LARGE):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).fill_(byte)


def host_stat(name):
    torch.cuda.init()
    return torch.cuda.host_memory_stats()[name]


def in_pool():
    return aclalloc.stat("pinned_live_bytes", 0)


@pytest.mark.parametrize("how", ["whole", "view", "from_numpy", "other_device", "side", "external"])
def test_a_block_returns_only_after_its_copy(how):
    device = 1 if how == "other_device" else 0
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream() if how != "side" else torch.cuda.Stream()
    if how == "external":
        fake_driver.use_device(0)
        stream = torch.cuda.ExternalStream(fake_driver.new_stream())
    source = pinned(7)
    part = {"view": source[SMALL:], "from_numpy": torch.from_numpy(source.numpy())}.get(how, source)
    assert part.is_pinned()
    with torch.cuda.stream(stream):
        place, copy = range_of(source), part.to(f"cuda:{device}", non_blocking=True)
        del source, part
        other = pinned(9)
        assert not overlap(range_of(other), place) and holds(copy, 7)
    torch.cuda.synchronize(device)
    assert pinned(0).data_ptr() == place.start


def test_the_statistics_count_and_an_emptied_cache_is_unpinned():
    first, second = pinned(1), pinned(2, 2 * LARGE)
    del first
    # PyTorch 2.11's own allocator still counts the freed block as active.
    assert host_stat("active_bytes.current") == 2 * LARGE or not is_ours()
    torch._C._host_emptyCache()
    assert host_stat("allocated_bytes.current") == 2 * LARGE and holds(second, 2)
    for reset in (
        int,
        torch.cuda.reset_peak_host_memory_stats,
        torch.cuda.reset_accumulated_host_memory_stats,
    ):
        reset()
        same(
            {
                name: value
                for name, value in torch.cuda.host_memory_stats().items()
                if name.startswith(("alloc", "num"))
            }
        )
    del second
    torch.cuda.empty_cache()
    assert same(host_stat("allocated_bytes.current")) == 2 * LARGE
    torch._C._host_emptyCache()
    assert same(host_stat("allocated_bytes.freed")) == 2 * LARGE and torch.cuda.memory_reserved() == 0


@pytest.mark.ours_only
def test_sizes_are_exact_and_the_limit_holds():
    aclalloc.configure(pinned_limit=15 * MiB)
    kept = [pinned(1, 5 * MiB) for _ in range(3)]
    assert host_stat("allocated_bytes.current") == in_pool() == 15 * MiB
    with pytest.raises(torch.OutOfMemoryError, match="pinned_limit"):
        pinned(1, 1)
    copy = kept.pop().cuda(non_blocking=True)
    assert holds(pinned(2, 5 * MiB), 2) and holds(copy, 1)


def test_a_storage_is_empty_or_resized():
    assert pinned(0, 0).data_ptr() == 0
    tensor = pinned(7, SMALL).resize_(LARGE)
    assert tensor.is_pinned() and holds(tensor[:SMALL], 7)


def test_it_starts_no_other_device():
    empty(device="cuda:1")
    torch.cuda.set_device(1)
    assert pinned(1).is_pinned()
    assert [torch._C._cuda_hasPrimaryContext(device) for device in (0, 1)] == [False, True]


def test_a_data_loader_pins_on_its_own_thread_what_its_workers_read():
    rows = torch.arange(32, dtype=torch.uint8).repeat_interleave(SMALL).view(32, SMALL).pin_memory()
    loader = torch.utils.data.DataLoader(rows, batch_size=4, num_workers=1, pin_memory=True)
    copies = [(batch.is_pinned(), batch.cuda(non_blocking=True)) for batch in loader]
    assert all(is_pinned for is_pinned, _ in copies)
    assert torch.equal(torch.cat([copy.cpu() for _, copy in copies]), rows)
    assert not is_ours() or in_pool() >= rows.nbytes


def test_a_forked_child_may_drop_its_parents_blocks():
    tensors = [pinned(7)]
    (child := multiprocessing.get_context("fork").Process(target=tensors.clear)).start()
    child.join()
    assert child.exitcode == 0 and holds(tensors[0], 7)


@pytest.mark.ours_only
def test_a_graph_keeps_an_earlier_block_that_it_copies():
    sources = [pinned(7)]
    graph, output = capture(lambda: sources.pop().cuda(non_blocking=True))
    torch._C._host_emptyCache()
    other = pinned(9)
    graph.replay()
    assert holds(output, 7)
    del graph, output, other
    release_everything()
    torch._C._host_emptyCache()
    assert host_stat("allocated_bytes.current") == 0


def test_a_captures_own_blocks_are_not_given_to_others():
    graph, place = capture(lambda: range_of(pinned(7)))
    assert not overlap(range_of(pinned(9)), place)


@needs(torch.cuda.memory, "HostMemPool")
def test_a_host_pool_holds_its_own_blocks():
    pool = torch.cuda.memory.HostMemPool()
    with torch.cuda.memory.use_mem_pool(pool):
        place = range_of(pinned(7))
        assert range_of(pinned(7)) == place
    outside = pinned(9)
    assert not overlap(range_of(outside), place) and (not is_ours() or in_pool() == LARGE)


@pytest.mark.installs_itself
def test_earlier_blocks_stay_with_pytorch():
    source = pinned(7)
    install(aclalloc.torch._install)
    place, copy = range_of(source), source.cuda(non_blocking=True)
    del source
    torch._C._host_emptyCache()
    assert not overlap(range_of(pinned(9)), place) and holds(copy, 7)


@pytest.mark.ours_only
def test_pytorch_pins_where_the_driver_registers_nothing():
    empty()
    fake_driver.fail_next("cuMemHostRegister", fake_driver.NOT_SUPPORTED)
    assert (kept := pinned(7)).is_pinned() and in_pool() == 0 and holds(kept.cuda(non_blocking=True), 7)
