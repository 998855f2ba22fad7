"""Runs MiniLM in ONNX Runtime on the CPU, on its own arena and on the pool, side by side.

Each side is a process, so that its memory is its own. They take turns request by request, in a
random order, so that whatever else the machine does falls on all alike. A second arena shows how far
two equal sides differ.
"""

import argparse
import hashlib
import multiprocessing
import os
import random
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from huggingface_hub import hf_hub_download

import aclalloc
import aclalloc.onnxruntime

ARENA, CONTROL, POOL = "arena", "arena again", "aclalloc"
LATENCY_TARGET, MEMORY_TARGET = 1.03, 1.0
LONGEST_SEQUENCE = 512

session: Any = None


@dataclass
class Reply:
    seconds: float
    cpu_seconds: float
    digest: bytes


def load(side: str, model: str, threads: int) -> int:
    """Returns the peak resident bytes so far, and starts that peak anew."""
    import onnxruntime

    global session
    options = aclalloc.onnxruntime.session_options() if side == POOL else onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin after a request would take the cores from the next side.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    peak = peak_resident()
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def serve(batch: int, length: int) -> Reply:
    tokens = numpy.random.default_rng(length).integers(1000, 30000, (batch, length))
    ones = numpy.ones_like(tokens)
    inputs = {"input_ids": tokens, "attention_mask": ones, "token_type_ids": ones - 1}
    start, cpu_start = time.perf_counter(), time.process_time()
    (output,) = session.run(None, inputs)
    return Reply(
        time.perf_counter() - start, time.process_time() - cpu_start, hashlib.sha256(output).digest()
    )


def peak_resident() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def pool_stats() -> dict[str, int]:
    return aclalloc.stats(aclalloc.CPU)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def report(replies: dict[str, list[Reply]], loading: dict[str, int], serving: dict[str, int]) -> None:
    def ratios(side: str) -> dict[str, float]:
        pairs = list(zip(replies[side], replies[ARENA], strict=True))
        return {
            "total time": sum(ours.seconds for ours, _ in pairs) / sum(base.seconds for _, base in pairs),
            "median request": statistics.median(ours.seconds / base.seconds for ours, base in pairs),
            "CPU time": sum(ours.cpu_seconds for ours, _ in pairs)
            / sum(base.cpu_seconds for _, base in pairs),
            "peak resident": max(loading[side], serving[side]) / max(loading[ARENA], serving[ARENA]),
            "while serving": serving[side] / serving[ARENA],
        }

    print(f"{'':12}{'mean ms':>9}{'peak MiB':>10}", *(f"{name:>15}" for name in ratios(ARENA)))
    for side, served in replies.items():
        mean = 1000 * statistics.mean(reply.seconds for reply in served)
        peak = max(loading[side], serving[side]) / 2**20
        print(f"{side:12}{mean:9.2f}{peak:10.1f}", *(f"{ratio:15.3f}" for ratio in ratios(side).values()))
    for name, target in (("total time", LATENCY_TARGET), ("peak resident", MEMORY_TARGET)):
        ratio = ratios(POOL)[name]
        print(
            f"{name}: {ratio:.3f} of the arena's, target {target}: {'met' if ratio <= target else 'MISSED'}"
        )


def runtime_version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=positive, default=500)
    parser.add_argument("--batch", type=positive, default=1)
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    chance = random.Random(given.seed)

    # Only the sides import the runtime, and they inherit this.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    spawn = multiprocessing.get_context("spawn")
    sides = {side: ProcessPoolExecutor(1, spawn) for side in (ARENA, CONTROL, POOL)}
    loading = {side: it.submit(load, side, model, given.threads).result() for side, it in sides.items()}
    replies: dict[str, list[Reply]] = {side: [] for side in sides}
    for _ in range(given.requests):
        length = chance.randint(4, LONGEST_SEQUENCE)
        for side in chance.sample(list(sides), len(sides)):
            replies[side].append(sides[side].submit(serve, given.batch, length).result())
        if replies[POOL][-1].digest != replies[ARENA][-1].digest:
            raise SystemExit(f"the outputs differ at length {length}")
    serving = {side: it.submit(peak_resident).result() for side, it in sides.items()}
    stats = sides[POOL].submit(pool_stats).result()
    version = sides[ARENA].submit(runtime_version).result()

    print(
        f"ONNX Runtime {version}, {given.requests} requests with no warm-up, "
        f"batch {given.batch}, 4 to {LONGEST_SEQUENCE} tokens, {given.threads} thread(s); "
        "ratios are to the first arena"
    )
    report(replies, loading, serving)
    print(
        f"the pool: {stats['alloc_count']} blocks, at the peak "
        f"{stats['peak_live_bytes'] / 2**20:.1f} MiB live and {stats['peak_reserved_bytes'] / 2**20:.1f} MiB reserved"
    )


if __name__ == "__main__":
    main()
