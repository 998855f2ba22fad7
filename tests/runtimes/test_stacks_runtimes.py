"""`stacks=on` through the real runtimes."""

import inspect
import re
import tempfile
from pathlib import Path

import models
import pytest
from processes import BUILD, ON_BRIDGE, ON_HOST, MiB, isolated
from test_cupy import installed_cupy
from test_insight import check_with_pytorch
from test_numba import installed_cuda
from test_stacks import stacks
from test_torch import installed_torch

import aclalloc


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def largest_site(device):
    with pytest.raises(aclalloc.OutOfMemoryError) as error:
        aclalloc.malloc(1 << 45, device)
    return re.search(r"Largest sites: (.*?)(;|\. To make)", str(error.value))[1]


@isolated(ON_BRIDGE, ACLALLOC_CONFIG="limit=256MiB,stacks=on,history=on")
def test_pytorchs_error_and_its_viewer_name_the_line_that_leaks():
    torch = installed_torch()
    assert torch.cuda.get_allocator_backend() == "aclalloc"
    weights, losses = [torch.empty(8 * MiB, dtype=torch.uint8, device="cuda") for _ in range(6)], []
    with pytest.raises(torch.OutOfMemoryError) as error:
        while weights:
            scratch = torch.empty(4 * MiB, dtype=torch.uint8, device="cuda")
            line = next_line()
            losses.append(torch.nn.utils.skip_init(torch.nn.Linear, 1024, 4096, bias=False, device="cuda"))
            del scratch
    first, second, *_ = str(error.value).split("Largest sites: ")[1].split("; ")
    assert first.startswith(f"{__file__}:{line} in") and first.endswith("in 12 blocks and has kept growing")
    assert second.endswith("48.0 MiB in 6 blocks")

    with tempfile.TemporaryDirectory() as folder:
        aclalloc.dump_snapshot(path := Path(folder) / "snapshot.pickle")
        _, _, folded = check_with_pytorch(path)
    leaked = [
        int(row.split()[-1]) for row in folded.splitlines() if f"test_stacks_runtimes.py:{line}:" in row
    ]
    assert sum(leaked) == 12 * 16 * MiB


@isolated(ON_BRIDGE, ACLALLOC_CONFIG="stacks=on")
def test_each_gpu_runtime_gets_its_callers_line():
    import cuda.core
    import rmm

    cupy, numba, resource = installed_cupy()[0], installed_cuda(), aclalloc.rmm.resource()
    aclalloc.cuda_core.install()
    (device := cuda.core.Device(0)).set_current()
    first, kept = next_line() + 1, []
    requests = [
        lambda size: cupy.empty(size, "u1"),
        lambda size: numba.device_array(size, "u1"),
        lambda size: rmm.DeviceBuffer(size=size, mr=resource),
        lambda size: device.allocate(size, stream=device.default_stream),
    ]
    for number, request in enumerate(requests):
        kept.append(request((number + 1) * MiB))
        assert (
            largest_site(0) == f"{__file__}:{first + number} in <lambda> holds {number + 1}.0 MiB in 1 block"
        )


@isolated(ON_HOST, XDG_CACHE_HOME=str(BUILD / "cache"))
def test_the_cpu_runtimes_get_it_although_they_let_go_of_the_gil():
    import torch

    aclalloc.configure(stacks=True, history=True)
    session = models.minilm_session(aclalloc.onnxruntime.session_options())
    models.embed(session, 5)
    assert re.match(rf"{models.__file__}:\d+ in minilm_session holds", largest_site(aclalloc.CPU))
    assert "embed" in {frame["function"] for frame in aclalloc.snapshot()["frames"]}

    aclalloc.torch_cpu.install()
    line = next_line()
    kept = torch.nn.functional.pad(torch.ones(1), (0, 64 * MiB))
    assert largest_site(aclalloc.CPU).startswith(f"{__file__}:{line} in") and kept[0] == 1


@isolated(ON_BRIDGE, ACLALLOC_CONFIG="stacks=on")
def test_the_backward_pass_has_no_python_frames_and_gets_native_ones():
    torch = installed_torch()
    weight = torch.empty(2, MiB, device="cuda", requires_grad=True)
    weight[0].backward(torch.empty(MiB, device="cuda"))
    names = [name for name, _, _ in stacks()[weight.grad.data_ptr()]]
    assert "torch::autograd::generated::SelectBackward0::apply" in names
    aclalloc.configure(limit="64MiB")
    with pytest.raises(
        torch.OutOfMemoryError, match=r"SelectBackward0::apply in \S+libtorch_cpu.so holds 8.0 MiB"
    ):
        torch.empty(64 * MiB, device="cuda")
