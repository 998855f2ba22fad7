"""PyTorch in two processes on one card."""

import contextlib
import tempfile
import unittest

import kernels
import torch
import torch.multiprocessing
from kernels import Read
from safe_torch import current, filled

import aclalloc


@contextlib.contextmanager
def second_process(function):
    """Starts it before CUDA, in a group with this one, and gives the line to it."""
    with tempfile.TemporaryDirectory() as folder:
        aclalloc.configure(group=f"{folder}/group")
        aclalloc.torch.install()
        line, other_end = torch.multiprocessing.Pipe()
        process = torch.multiprocessing.get_context("fork").Process(target=function, args=[other_end])
        process.daemon = True
        process.start()
        other_end.close()
        kernels.start()
        yield line
        process.join()
        assert process.exitcode == 0


def read_and_answer(line):
    tensor = line.recv()
    kernels.start()
    # The tensor is dropped under the slow read, which must end before its pages go.
    read = Read(tensor.data_ptr(), current())
    del tensor
    read.check()
    answer = line.recv()
    kernels.fill(answer.data_ptr())


def test_a_tensor_travels_through_multiprocessing():
    with second_process(read_and_answer) as line:
        if torch.cuda.get_allocator_backend() != "aclalloc":
            raise unittest.SkipTest("it needs a compiler")
        line.send(filled())
        kernels.overwrite_what_the_pool_gives()
        answer = torch.empty(kernels.SIZE, dtype=torch.uint8, device="cuda")
        line.send(answer)
    Read(answer.data_ptr(), current(), is_late=False).check()


def load():
    module = torch.nn.Module()
    module.register_buffer("weights", filled())
    return module


def read_without_loading(line):
    line.recv()
    module = aclalloc.torch.shared("weights", lambda: 1 / 0)
    kernels.start()
    Read(module.weights.data_ptr(), current(), is_late=False).check()


def test_two_workers_share_one_copy_of_the_weights():
    with second_process(read_without_loading) as line:
        module = aclalloc.torch.shared("weights", load)
        assert torch.cuda.memory_reserved() == 0
        line.send("loaded")
    Read(module.weights.data_ptr(), current(), is_late=False).check()
