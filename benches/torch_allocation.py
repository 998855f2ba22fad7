"""`torch.empty` and the allocator's own call, each with its free: on the pool, and on PyTorch's allocator.

It needs a GPU, or the tests' bridged fake driver in LD_PRELOAD. Each allocator has a process of its own, and
the two take short turns on one core, so that a busy machine slows both alike. Last, `stacks=on` stands against
PyTorch's `_record_memory_history(stacks="python")`, below so many more frames.
"""

import collections
import functools
import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Callable
from ctypes import c_size_t
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import aclalloc.torch
from aclalloc._torch_allocator import load_against

TARGETS = {"torch.empty": 0.72, "allocator": 0.25}
DEPTHS = {f"stacks, {depth}": depth for depth in (0, 20, 100)}
# PyTorch's history keeps every call.
ROUNDS_WITH_STACKS = 40
ROUNDS, CALLS = 200, 1000
_random = random.Random(0)
# The sizes in turn, and how many blocks are live at a time.
WORKLOADS = {
    "4 KiB, 1 live": ([4 << 10] * CALLS, 1),
    "4 MiB, 1 live": ([4 << 20] * CALLS, 1),
    "mixed, 64 live": ([int(2 ** _random.uniform(9, 24)) for _ in range(CALLS)], 64),
}


@functools.cache
def nest(depth: int) -> Callable[[Callable[[], None]], None]:
    """Calls its argument below so many distinct functions, each of about the length of a layer's `forward`."""
    if depth == 0:
        return lambda call: call()
    body = "".join(f"    if call is None: call = call.layer_{line}(call, {line})\n" for line in range(15))
    names: dict[str, Any] = {"inner": nest(depth - 1)}
    exec(compile(f"def forward(call):\n{body}    inner(call)", f"/models/layer_{depth}.py", "exec"), names)
    return names["forward"]  # type: ignore[no-any-return]


def serve(is_pool: bool, requests: Connection) -> None:
    """Answers each name and workload with the seconds of CPU time for one call and its free."""
    import torch

    if is_pool:
        aclalloc.torch.install()
    if torch.cuda.get_allocator_backend() != ("aclalloc" if is_pool else "native"):
        raise RuntimeError(f"the allocator is {torch.cuda.get_allocator_backend()}")
    calls = load_against(torch, str(Path(__file__).with_name("torch_calls.cpp").absolute())).allocate_and_free
    empty, dtype, device = torch.empty, torch.uint8, torch.device("cuda:0")
    torch.cuda.init()

    def make_tensors(sizes: list[int], live: int) -> None:
        keep = collections.deque[object](maxlen=live).append
        for size in sizes:
            keep(empty(size, dtype=dtype, device=device))

    @functools.cache
    def take_stacks() -> None:
        if is_pool:
            aclalloc.configure(stacks=True)
        else:
            torch.cuda.memory._record_memory_history(stacks="python")

    while request := requests.recv():
        name, workload = request
        sizes, live = WORKLOADS[workload]
        array, below = (c_size_t * CALLS)(*sizes), nest(DEPTHS.get(name, 0))
        if name in DEPTHS:
            take_stacks()
        start = time.thread_time()
        if name == "allocator":
            calls(array, c_size_t(CALLS), c_size_t(live))
        else:
            below(functools.partial(make_tensors, sizes, live))
        requests.send((time.thread_time() - start) / CALLS)


def start_server(is_pool: bool) -> Connection:
    own_end, other_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(is_pool, other_end), daemon=True).start()
    other_end.close()
    return own_end


def ask(server: Connection, name: str, workload: str) -> float:
    server.send((name, workload))
    return float(server.recv())


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    pool, native = start_server(True), start_server(False)
    print(f"{'':12} {'':15} {'pool, ns':>9} {'PyTorch':>8} {'ratio':>6}")
    for name, target in (TARGETS | dict.fromkeys(DEPTHS, 1.0)).items():
        count = ROUNDS_WITH_STACKS if name in DEPTHS else ROUNDS
        for workload in WORKLOADS:
            rounds = [(ask(pool, name, workload), ask(native, name, workload)) for _ in range(count)]
            ours, theirs = (statistics.median(times) * 1e9 for times in zip(*rounds, strict=True))
            ratio = statistics.median(ours / theirs for ours, theirs in rounds)
            verdict = "met" if ratio <= target else "missed"
            print(
                f"{name:12} {workload:15} {ours:9.0f} {theirs:8.0f} {ratio:6.2f}  target {target}: {verdict}"
            )
    for server in (pool, native):
        server.send(None)


if __name__ == "__main__":
    main()
