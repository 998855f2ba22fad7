"""Models that take turns, with PyTorch's backward pass, graphs, pools and shared workspaces."""

import ctypes
import os
import threading

import pytest
import torch
from processes import MiB
from tensors import LARGE, SMALL, capture, empty, filled, holds, relay, together
from torch.cuda import MemPool, use_mem_pool

import aclalloc
from aclalloc import Model, tag

pytestmark = pytest.mark.ours_only

# A failure's report shows a test's variables, and would touch a tensor that sleeps.
KEPT = []


def live(name):
    return aclalloc.stat("live_bytes", tag=name)


def loss_that_calls(step):
    class Step(torch.autograd.Function):
        forward = staticmethod(lambda _, tensor: tensor.clone())

        @staticmethod
        def backward(_, gradient):
            assert threading.current_thread() is not threading.main_thread()
            step()
            return gradient

    source = torch.ones(1).cuda().requires_grad_()
    return Step.apply(Step.apply(source)), source, torch.ones(1).cuda()


def test_each_backward_pass_keeps_its_own_tag():
    def train(name, size):
        kept = []
        for _ in range(20):
            loss, source, gradient = loss_that_calls(lambda: kept.append(empty(size)))
            with tag(name):
                torch.autograd.grad(loss, source, gradient)
        return kept

    kept = together(lambda: train("a", SMALL), lambda: train("b", 2 * SMALL))
    loss, _, gradient = loss_that_calls(lambda: kept.append(empty()))
    loss.backward(gradient)
    assert (live("a"), live("b")) == (40 * SMALL, 80 * SMALL)


def test_a_backward_pass_stays_within_its_models_budget():
    kept, model = [], Model("trained", budget=LARGE + SMALL)

    def nested():
        with torch.enable_grad():
            loss, _, gradient = loss_that_calls(lambda: kept.append(empty()))
        loss.backward(gradient)

    loss, _, gradient = loss_that_calls(nested)
    with model.active(), pytest.raises(torch.OutOfMemoryError, match="budget"):
        loss.backward(gradient)
    assert len(kept) == 1
    aclalloc.sleep("trained")


def test_models_with_graphs_take_turns():
    aclalloc.configure(limit=64 * MiB)
    served = []
    for byte in range(1, 5):
        with (model := Model(f"model {byte}", read_only=True)).loading():
            weights = filled(byte, 16 * MiB)
            served.append((model, byte, weights, *capture(relay, weights[:LARGE])))
    results = []
    for model, byte, weights, graph, output in served * 2:
        with model.active():
            graph.replay()
            assert holds(weights, byte)
            results.append((output[:SMALL].clone(), byte))
    assert all(holds(result, byte) for result, byte in results)
    assert all(model.stats()["wake_count"] == 2 for model, *_ in served)


def test_a_result_in_a_mem_pool_does_not_sleep_with_the_weights():
    model, pool = Model("a"), MemPool()
    with use_mem_pool(pool):
        with model.loading():
            weights = filled(7, SMALL)
        with model.active():
            result = filled(9, SMALL)
    aclalloc.sleep("a")
    assert model.is_asleep and holds(result, 9)
    with model.active():
        assert holds(weights, 7)


@pytest.mark.parametrize("in_capture", [False, True])
def test_the_workspace_of_cublas_never_sleeps(in_capture):
    os.environ["TORCH_CUBLAS_WORKSPACE_CACHE"] = "1"
    filled(1)

    def first_product():
        torch.cuda.current_blas_handle()
        return filled(7)

    with Model("a").loading():
        KEPT.append(capture(first_product) if in_capture else first_product())
    workspace = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "bridgeLatestWorkspace").value
    aclalloc.sleep("a")
    segments = aclalloc.snapshot()["devices"][0]["segments"]
    (home,) = (each for each in segments if 0 <= workspace - int(each["address"], 16) < each["size"])
    assert Model("a").stats()["asleep_bytes"] >= LARGE and not home["asleep"]


def test_the_generators_state_that_all_graphs_read_never_sleeps():
    graphs = []
    for name in "ab":
        with Model(name).loading():
            graphs.append(capture(filled, 7))
    assert live("a") == live("b")
