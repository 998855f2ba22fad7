"""What the manual's Python blocks take for granted. Importing this does not start CUDA."""

import asyncio
import os
import sys
import types

import downloads
import fake_driver
import torch

import aclalloc


def load_model():
    return torch.nn.Linear(256, 256)


def run_the_model():
    return torch.empty(1024, device="cuda")


def installed_torch():
    aclalloc.torch.install()
    return {}


def a_stream():
    fake_driver.use_device(0)
    return {"stream": fake_driver.new_stream(), "side": fake_driver.new_stream(), "size": 1 << 20}


def a_server():
    async def download(request):
        return await asyncio.sleep(0, request)

    return installed_torch() | {
        "download": download,
        "model": lambda image: run_the_model(),
        "request": "cat",
    }


def a_library_on_the_path():
    # A library that is loaded already is found by its name.
    aclalloc.stats()
    return {}


def cupy():
    import cupy
    import cupy_stand_ins

    cupy_stand_ins.use()
    fake_driver.use_device(0)
    return {"cupy": cupy}


def numba():
    import numba.cuda

    return {"numba": numba}


def rmm():
    """RMM has NVIDIA's runtime built in, which starts on no other driver."""
    import rmm

    rmm.pylibrmm.memory_resource._memory_resource.getDevice = lambda: 0
    return {"rmm": rmm}


def cuda_core():
    from cuda.core import Device

    (device := Device(0)).set_current()
    return {"device": device, "stream": device.create_stream()}


def onnxruntime():
    import onnxruntime

    os.symlink(downloads.minilm(), "model.onnx")
    return {"onnxruntime": onnxruntime}


def tensorrt():
    """The real bindings, whose own `Runtime` starts only on a GPU."""
    import tensorrt_lean_bindings

    sys.modules["tensorrt"] = tensorrt_lean_bindings
    return {"runtime": types.SimpleNamespace()}


BY_SECTION = {
    ("docs/adapters.md", "CuPy"): cupy,
    ("docs/adapters.md", "Numba"): numba,
    ("docs/adapters.md", "RMM"): rmm,
    ("docs/adapters.md", "cuda.core"): cuda_core,
    ("docs/adapters.md", "ONNX Runtime"): onnxruntime,
    ("docs/adapters.md", "TensorRT"): tensorrt,
    ("docs/graphs.md", "CUDA graphs"): installed_torch,
    ("docs/insight.md", "Snapshots"): installed_torch,
    ("docs/pool-size.md", "When memory runs out"): lambda: {"cache": {}},
    ("docs/python.md", "Devices and streams"): installed_torch,
    ("docs/python.md", "Tag scopes"): a_server,
    ("docs/pytorch.md", "Without the package"): a_library_on_the_path,
    ("docs/reference.md", "Allocating"): a_stream,
    ("docs/tags.md", "Tags and budgets"): a_stream,
    ("docs/tags.md", "Sleep and wake"): installed_torch,
    ("docs/traces.md", "PyTorch snapshots"): installed_torch,
}


def names_for(page, heading):
    common = {"aclalloc": aclalloc, "asyncio": asyncio, "torch": torch}
    common |= {"load_model": load_model, "run_the_model": run_the_model}
    return common | BY_SECTION.get((page, heading), dict)()
