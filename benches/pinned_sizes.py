"""The most memory that is pinned for `pin_memory`: on the pinned pool, and on PyTorch's own allocator.

It needs a GPU and about 40 GiB of host memory, or the tests' bridged fake driver in LD_PRELOAD. Each run has a
process of its own. No byte is touched.
"""

import itertools
import multiprocessing
import random
import statistics
from typing import NamedTuple

import torch

import aclalloc.torch

TARGET = 0.7
LEAST_BITS, MOST_BITS = 12, 30
SEEDS = range(5)


class Workload(NamedTuple):
    """Each request replaces one of the live blocks, at random."""

    is_logarithmic: bool
    live: int
    requests: int
    is_device_busy: bool = False

    def __str__(self) -> str:
        scale = "logarithmic" if self.is_logarithmic else "linear"
        return f"{scale}, {self.live} live of {self.requests}{', busy device' * self.is_device_busy}"


WORKLOADS = [
    *(Workload(True, live, 1000) for live in (4, 16, 64)),
    *(Workload(False, live, 1000) for live in (4, 16)),
    Workload(True, 200, 200),
    Workload(True, 16, 1000, is_device_busy=True),
]


def keep_device_busy() -> None:
    """A copy that nobody waits for never ends on the fake, and on a GPU a long kernel does not for a while."""
    torch.cuda._sleep(1 << 36)
    torch.empty(1, device="cuda").clone()


def peaks(is_pool: bool, workload: Workload, seed: int) -> tuple[int, int]:
    """The most bytes that were pinned, and the most that were live."""
    if is_pool:
        aclalloc.torch.install()
    torch.cuda.init()
    if workload.is_device_busy:
        keep_device_busy()
    draw, most_live = random.Random(seed), 0
    blocks: list[torch.Tensor] = []
    for _ in range(workload.requests):
        if len(blocks) == workload.live:
            del blocks[draw.randrange(len(blocks))]
        logarithmic, linear = (
            2 ** draw.uniform(LEAST_BITS, MOST_BITS),
            draw.uniform(2**LEAST_BITS, 2**MOST_BITS),
        )
        size = int(logarithmic if workload.is_logarithmic else linear)
        blocks.append(torch.empty(size, dtype=torch.uint8, pin_memory=True))
        most_live = max(most_live, sum(block.nbytes for block in blocks))
    return torch.cuda.host_memory_stats()["allocated_bytes.peak"], most_live


def main() -> None:
    print(f"{'Share of what PyTorch pins':44} {'live':>5} {'pool':>5} {'worst':>5}")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as processes:
        for workload in WORKLOADS:
            ours, theirs = (
                processes.starmap(peaks, itertools.product([is_pool], [workload], SEEDS), chunksize=1)
                for is_pool in (True, False)
            )
            ratios = [pinned / native for (pinned, _), (native, _) in zip(ours, theirs, strict=True)]
            least, mean = statistics.mean(live / native for native, live in theirs), statistics.mean(ratios)
            verdict = "met" if mean <= TARGET else "missed"
            print(f"{workload!s:44} {least:5.2f} {mean:5.2f} {max(ratios):5.2f}  target {TARGET}: {verdict}")


if __name__ == "__main__":
    main()
