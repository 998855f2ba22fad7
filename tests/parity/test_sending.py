"""CUDA tensors through `torch.multiprocessing`. A receiver is forked before CUDA starts."""

import contextlib
import gc
import os
import resource
import tempfile

import pytest
import torch
import torch.multiprocessing
from side import card, install, same
from tensors import LARGE, SMALL, MiB, empty, filled, fits, holds, release_everything, write

import aclalloc


def serve(line):
    """Runs each function that it is sent, with what it has kept so far."""
    kept = []
    while True:
        try:
            function, *arguments = line.recv()
            answer = function(kept, *arguments)
        except RuntimeError as error:
            answer = str(error)
        arguments = None
        line.send(answer)


@contextlib.contextmanager
def receiver():
    """Gives a function that calls its first argument in the other process."""
    with tempfile.TemporaryDirectory() as folder:
        card(shared=folder)
        line, other_end = torch.multiprocessing.Pipe()
        process = torch.multiprocessing.get_context("fork").Process(target=serve, args=[other_end])
        process.start()
        other_end.close()

        def ask(*request):
            line.send(request)
            return line.recv()

        ask.process, ask.line = process, line
        try:
            yield ask
        finally:
            process.kill()
            process.join()


def keep(kept, tensor, byte):
    kept.append(tensor)
    return bool(holds(tensor, byte))


def all_hold(kept, byte):
    return all(holds(tensor, byte) for tensor in kept)


def overwrite_and_drop(kept, byte):
    while kept:
        with torch.cuda.device(kept[-1].device):
            write(kept.pop(), byte)


def in_a_pool():
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        return filled(7)


def sends_both_ways(ask, tensors):
    assert all(ask(keep, tensor, 7) is True for tensor in tensors)
    ask(overwrite_and_drop, 9)
    assert all(holds(tensor, 9) for tensor in tensors)


def test_both_processes_see_the_same_bytes():
    with receiver() as ask:
        before, tensor, after = filled(1, SMALL), filled(7, SMALL), filled(1, SMALL)
        parameter = torch.nn.Parameter(filled(7).view(torch.float32))
        tensors = [tensor, tensor[5:], filled(7, 5 * LARGE + 3), filled(7, device=1), in_a_pool()]
        assert ask(isinstance_of_parameter, parameter)
        sends_both_ways(ask, tensors)
        assert holds(before, 1) and holds(after, 1)


def isinstance_of_parameter(_kept, tensor):
    return isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad


def test_a_block_is_not_reused_or_trimmed_until_the_receiver_lets_go():
    with receiver() as ask:
        assert ask(keep, filled(7), 7) is True
        release_everything()
        others = [filled(8) for _ in range(4)]
        torch.cuda.synchronize()
        assert ask(all_hold, 7) is True
        same(torch.cuda.memory_allocated())
        ask(overwrite_and_drop, 9)
        torch.cuda.ipc_collect()
        assert all(holds(other, 8) for other in others)
        assert same(torch.cuda.memory_allocated()) == 4 * LARGE


def test_a_shortage_takes_back_what_the_receiver_has_dropped():
    card(capacity=64 * MiB)
    with receiver() as ask:
        assert ask(keep, filled(7, 40 * MiB), 7) is True
        assert not fits(40 * MiB)
        ask(overwrite_and_drop, 9)
        assert fits(40 * MiB)


@pytest.mark.installs_itself
def test_a_receiver_need_not_have_installed_the_allocator():
    with receiver() as ask:
        install()
        ask(start_cuda)
        sends_both_ways(ask, [filled(7)])


def start_cuda(kept):
    kept.append(filled(9))


def copy_to_the_other_gpu(_kept, tensor):
    return bool(holds(tensor.to(1), 7))


def test_a_received_tensor_is_copied_to_a_gpu_that_starts_later():
    with receiver() as ask:
        assert ask(copy_to_the_other_gpu, filled(7)) is True


@pytest.mark.ours_only
@pytest.mark.parametrize("settings", ["vmm=off", "debug=on"])
def test_any_kind_of_memory_travels(settings):
    aclalloc.configure(settings)
    with receiver() as ask:
        sends_both_ways(ask, [filled(7, SMALL), filled(7, SMALL), filled(7)])


@pytest.mark.ours_only
def test_a_block_of_scattered_pages_travels_with_few_descriptors():
    aclalloc.configure(limit=200 * MiB)
    with receiver() as ask:
        kept = [empty(2 * MiB) for _ in range(100)][::2]
        tensor = empty(100 * MiB)
        assert aclalloc.stat("stitched_count") == 1 and len(kept) == 50
        for number, page in enumerate(tensor.view(50, -1)):
            write(page, number)
        open_now = max(map(int, os.listdir("/proc/self/fd")))
        # The fake driver keeps one for each handle that it has exported.
        resource.setrlimit(resource.RLIMIT_NOFILE, [open_now + 50 + 45] * 2)
        assert ask(first_bytes, tensor) == list(range(50))


def first_bytes(_kept, tensor):
    return [page[-1:].cpu().item() for page in tensor.view(50, -1)]


@pytest.mark.ours_only
@pytest.mark.may_log
@pytest.mark.parametrize("ending", ["drops it", "dies"])
def test_a_tag_sleeps_only_once_the_receiver_has_let_go(ending):
    with receiver() as ask:
        with aclalloc.tag("sent"):
            tensor = filled(7)
        with aclalloc.tag("other"):
            other = filled(8)
        assert ask(keep, tensor, 7) is True
        aclalloc.sleep("other"), aclalloc.wake("other")
        with pytest.raises(aclalloc.Error, match="another process is using"):
            aclalloc.sleep("sent")
        assert holds(tensor, 7) and holds(other, 8)
        if ending == "dies":
            ask.process.kill(), ask.process.join()
            return aclalloc.sleep("sent")
        ask(overwrite_and_drop, 7)
        aclalloc.sleep("sent")
        assert "asleep" in ask(keep, tensor, 7)
        aclalloc.wake("sent")
        sends_both_ways(ask, [tensor])


def rebuild(_kept, function, arguments):
    return function(*arguments).numel()


@pytest.mark.ours_only
@pytest.mark.may_log
def test_a_handle_ends_with_its_block():
    with receiver() as ask:
        tensor = filled(7)
        recipe = torch.multiprocessing.reductions.reduce_tensor(tensor)
        assert ask(rebuild, *recipe) == LARGE
        del tensor
        gc.collect(), torch.cuda.ipc_collect()
        successor = filled(8)
        assert "has freed" in ask(rebuild, *recipe) and holds(successor, 8)


@pytest.mark.ours_only
@pytest.mark.may_log
def test_a_device_that_cannot_export_says_so_to_the_sender():
    card(export="off")
    with pytest.raises(RuntimeError, match="cannot be sent: this device cannot share"):
        torch.multiprocessing.reductions.reduce_tensor(filled(7))
