"""One copy of some data, or of a module's weights, for a group of processes."""

import contextlib
import copy
import ctypes
import gc
import io
import multiprocessing
import os
import signal
import sys
import tempfile
import types

import models
import pytest
from processes import ON_BRIDGE, ON_HOST, ROOT, MiB, isolated, run

import aclalloc

ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@contextlib.contextmanager
def group(**settings):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FAKE_CUDA_SHARED"] = folder
        aclalloc.configure(group=f"{folder}/group", **settings)
        try:
            yield
        finally:
            for process in multiprocessing.active_children():
                process.kill()


class Worker:
    """A fork that calls `function`, and keeps the first value that it returns until it is killed."""

    def __init__(self, function, *arguments):
        self.line, other_end = multiprocessing.Pipe()

        def work():
            _kept, answer = function(*arguments)
            other_end.send(answer)
            signal.pause()

        self.process = multiprocessing.get_context("fork").Process(target=work)
        self.process.start()
        other_end.close()

    def answer(self):
        return self.line.recv()

    def kill(self):
        self.process.kill()
        self.process.join()


def never():
    raise AssertionError("the loader ran again")


def open_table():
    table = aclalloc.open_shared("table", 5, "cpu")
    if table.is_first:
        ctypes.memmove(table.address, b"hello", 5)
        table.publish()
    return table, (table.is_first, ctypes.string_at(table.address, table.size))


@isolated(ON_HOST)
def test_bytes_are_filled_once():
    with pytest.raises(aclalloc.Error, match="group=NAME"):
        open_table()
    with group():
        assert aclalloc.find_shared("table", "cpu") is None
        assert Worker(open_table).answer() == (True, b"hello")
        with pytest.raises(aclalloc.Error, match=r"size of 6 bytes, but process \d+ has it with 5"):
            aclalloc.open_shared("table", 6, "cpu")
        with aclalloc.find_shared("table", "cpu") as table:
            assert (table.is_first, ctypes.string_at(table.address, table.size)) == (False, b"hello")
        with pytest.raises(aclalloc.Error, match="closed"):
            table.publish()


def test_the_manuals_four_workers(tmp_path):
    example, env = ROOT / "python/examples/four_workers.py", {"ACLALLOC_CONFIG": f"group={tmp_path}/group"}
    loaded, *scores = run(sys.executable, example, env=env | ONE_THREAD).stdout.splitlines()
    assert "loads" in loaded and len(scores) == 4 and len(set(scores)) == 1


def small_model():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8))
    model[2].weight = model[0].weight
    model.append(torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(8, 8)))
    model.register_buffer("table", torch.arange(12, dtype=torch.bfloat16).view(3, 4), persistent=False)
    model.register_buffer("nothing", torch.empty(0))
    model.column, model.note = model.table[:, 1], "kept"
    return model.eval()


def check_small_model(loader):
    import torch

    model, plain, batch = aclalloc.torch.shared("small", loader), small_model(), torch.ones(2, 8)
    assert model[2].weight is model[0].weight and model.note == "kept" and not model.training
    assert model.column.data_ptr() == model.table.data_ptr() + 2 and model.column.equal(plain.column)
    assert model(batch).equal(plain(batch)) and list(model.state_dict()) == list(plain.state_dict())
    return model, loader is small_model


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@isolated(ON_HOST | ONE_THREAD)
def test_a_module_is_loaded_once_is_read_only_and_lasts_as_long_as_any_tensor():
    import torch

    with group():
        Worker(check_small_model, die).process.join()
        with pytest.raises(ZeroDivisionError):
            aclalloc.torch.shared("small", lambda: 1 / 0)
        with pytest.raises(aclalloc.Error, match="cannot be pickled"):
            aclalloc.torch.shared("small", lambda: [torch.ones(1), lambda: 0])
        first = Worker(check_small_model, small_model)
        assert first.answer()
        model, _ = check_small_model(never)
        first.kill()
        restarted = Worker(check_small_model, never)
        assert not restarted.answer()
        restarted.kill()

        weight, batch = model[0].weight, torch.ones(2, 8)
        for write in [
            lambda: weight.add_(1),
            lambda: weight.data.zero_(),
            lambda: model.table.__setitem__(0, 1),
            lambda: torch.nn.init.zeros_(weight),
            lambda: model.load_state_dict(small_model().state_dict()),
            lambda: model[1].train()(batch),
        ]:
            with pytest.raises(
                RuntimeError, match="'small' are shared with other processes, and so read-only"
            ):
                write()
        expected = small_model()(batch)
        assert torch.compile(model.eval(), backend="eager", fullgraph=True)(batch).equal(expected)
        torch.compiler.reset()
        torch.save(model.state_dict() | {"table": model.table}, file := io.BytesIO())
        assert type(torch.load(io.BytesIO(file.getvalue()))["table"]) is torch.Tensor
        assert copy.deepcopy(model)[0].weight.zero_().sum() == 0 and model(batch).equal(expected)

        row = aclalloc.torch.shared("row", lambda: {"all": torch.ones(2, 3)})["all"][1]
        gc.collect()
        assert aclalloc.torch.shared("row", never)["all"].data_ptr() + 12 == row.data_ptr() and row.sum() == 3
        del row
        gc.collect()
        assert aclalloc.torch.shared("row", lambda: "loaded anew") == "loaded anew"


def load_with_its_own_code():
    code = sys.modules["code_of_the_model"] = types.ModuleType("code_of_the_model")
    exec("class Model: pass", vars(code))
    return code.Model(), small_model()


@isolated(ON_HOST | ONE_THREAD)
def test_the_cpus_pool_needs_room_for_one_copy_and_a_missing_class_is_named():
    import torch

    aclalloc.torch_cpu.install()
    with group(group_limit=32 * MiB):
        Worker(lambda: (aclalloc.torch.shared("remote", load_with_its_own_code), None)).answer()
        with pytest.raises(aclalloc.Error, match=r"code_of_the_model.*import the module's classes"):
            aclalloc.torch.shared("remote", never)
        weights = aclalloc.torch.shared("large", lambda: torch.full((5 * MiB,), 7.0))
        assert weights.min() == weights.max() == 7 and aclalloc.stat("live_bytes", "cpu") < MiB


def generate_with(loader):
    model = aclalloc.torch.shared("distilgpt2", loader)
    assert model.lm_head.weight is model.transformer.wte.weight
    return model, models.generate(model, 5, new_tokens=3)


@isolated(ON_HOST | ONE_THREAD)
def test_workers_on_distilgpt2_fit_in_one_copy_and_give_the_same_tokens():
    expected = models.generate(model := models.load_distilgpt2(), 5, new_tokens=3)
    loads = multiprocessing.Value("i")

    def load():
        loads.value += 1
        return model

    with group(group_limit=400 * MiB):
        workers = [Worker(generate_with, load) for _ in range(4)]
        assert [worker.answer() for worker in workers] == [expected] * 4 and loads.value == 1


def on_gpu(device, may_load):
    import torch

    def load():
        assert may_load, "the loader ran again"
        module = torch.nn.Module()
        module.weight = module.tied = torch.nn.Parameter(torch.full((10 * MiB,), 7.0).cuda())
        module.register_buffer("on_cpu", torch.ones(3))
        return module

    torch.cuda.set_device(device)
    module = aclalloc.torch.shared("on a GPU", load)
    assert module.weight is module.tied and module.weight.device.index == device and module.on_cpu.sum() == 3
    with pytest.raises(aclalloc.Error, match="read-only"):
        module.weight.copy_(torch.zeros(1))
    return module, (module.weight[-2:].cpu().tolist(), torch.cuda.mem_get_info()[0])


@pytest.mark.parametrize("installs", [False, True])
@isolated(ON_BRIDGE | ONE_THREAD, FAKE_CUDA_CAPACITY="64MiB")
def test_each_card_holds_one_copy_although_two_would_not_fit(installs):
    import torch  # noqa: F401

    if installs:
        aclalloc.torch.install()
    with group():
        for device, may_load in [(0, True), (0, False), (1, True), (1, False)]:
            values, free = Worker(on_gpu, device, may_load).answer()
            assert values == [7, 7] and 20 * MiB <= free <= 24 * MiB
