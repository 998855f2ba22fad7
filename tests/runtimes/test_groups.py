"""Unchanged PyTorch programs that share a device through `aclalloc run --group`."""

import contextlib
import json
import os
import subprocess
import sys

from processes import BUILD, NO_GPU, ON_BRIDGE, MiB, run
from under_run import COMMAND

SERVER = """
import sys, torch
names = {"torch": torch, "MiB": 1 << 20}
for line in sys.stdin:
    try:
        exec(line, names)
        print(names.pop("answer", "done"), flush=True)
    except RuntimeError as error:
        print(type(error).__name__, *str(error).split(), flush=True)
"""


@contextlib.contextmanager
def server(folder, env, config):
    """Gives a function that has the server run a line, and returns its `answer`."""
    command = [
        COMMAND,
        "run",
        "--group",
        folder / "card",
        "--config",
        config,
        "--",
        sys.executable,
        "-c",
        SERVER,
    ]
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")} | env
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        ask.pid = process.pid
        yield ask


def tensor(mebibytes, device="cuda"):
    return f"torch.empty({mebibytes} * MiB, dtype=torch.uint8, device='{device}')"


def test_two_servers_take_turns_on_one_card_and_see_each_other(tmp_path):
    card = ON_BRIDGE | {
        "FAKE_CUDA_SHARED": str(tmp_path),
        "FAKE_CUDA_CAPACITY": "200MiB",
        "FAKE_CUDA_PROGRESS": "eager",
    }
    with (
        server(tmp_path, card, "guarantee=25%,group_timeout=30s") as chat,
        server(tmp_path, card, "guarantee=10%,group_timeout=30s") as images,
    ):
        assert [ask(tensor(140)) for ask in (chat, images, chat)] == ["done"] * 3
        assert images("torch.cuda.empty_cache(); answer = torch.cuda.mem_get_info()") == str(
            (150 * MiB, 200 * MiB)
        )
        assert chat(f"weights = {tensor(100)}") == "done"
        error = images(tensor(120))
        assert error.startswith("OutOfMemoryError") and f"process {chat.pid} " in error
        assert f"of which {100 * MiB} bytes" in error
        (device,) = json.loads(run(COMMAND, "top", "--group", tmp_path / "card", "--json").stdout)["devices"]
        assert {member["pid"]: member["live_bytes"] for member in device["members"]} == {
            chat.pid: 100 * MiB,
            images.pid: 0,
        }

        # A graph may use any of its stream's cache.
        assert chat("del weights; side = torch.cuda.Stream(); graph = torch.cuda.CUDAGraph()") == "done"
        capture = f"graph.capture_begin(); {tensor(80)}.copy_({tensor(80)}); graph.capture_end()"
        assert chat(f"with torch.cuda.stream(side): {capture}") == "done"
        assert images(tensor(60)).startswith("OutOfMemoryError")
        assert chat("graph.replay(); torch.cuda.synchronize(); del graph; torch.cuda.empty_cache()") == "done"
        assert images(tensor(140)) == "done"


def test_without_a_gpu_the_group_covers_cpu_tensors(tmp_path):
    config = "group_limit=200MiB,group_timeout=30s"
    with server(tmp_path, NO_GPU, config) as first, server(tmp_path, NO_GPU, config) as second:
        assert [ask(tensor(140, "cpu")) for ask in (first, second)] == ["done"] * 2
        assert first(f"kept = {tensor(140, 'cpu')}") == "done"
        assert f"process {first.pid} " in second(tensor(140, "cpu"))
