"""The host memory that `stacks=on` takes, by the number of distinct sites and by the number of allocations.

Each figure is the growth of a process's resident memory, less that of the same process without stacks.
"""

import multiprocessing
import resource
from pathlib import Path

import aclalloc

SITES = (1_000, 10_000)
ALLOCATIONS = (20_000, 200_000)
# Ten times the allocations may take this much more.
TARGET = 1.1
DEPTH = 20


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def growth(sites: int, allocations: int, has_stacks: bool) -> int:
    aclalloc.configure(backend="host", stacks=has_stacks)
    text = "aclalloc.free(aclalloc.malloc(1000, aclalloc.CPU), aclalloc.CPU)"
    codes = [compile(text, f"/models/layer_{site}.py", "exec") for site in range(sites)]

    def run_below(depth: int, count: int) -> None:
        if depth > 0:
            return run_below(depth - 1, count)
        for number in range(count):
            exec(codes[number % sites])

    run_below(DEPTH, 1)
    before = resident()
    run_below(DEPTH, allocations)
    return resident() - before


def main() -> None:
    print(
        f"{'sites':>6} " + " ".join(f"{f'KiB after {count}':>17}" for count in ALLOCATIONS) + f" {'ratio':>6}"
    )
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        for sites in SITES:
            few, many = (
                processes.apply(growth, (sites, count, True)) - processes.apply(growth, (sites, count, False))
                for count in ALLOCATIONS
            )
            verdict = "met" if many <= TARGET * few else "missed"
            print(f"{sites:6} {few >> 10:17} {many >> 10:17} {many / few:6.2f}  target {TARGET}: {verdict}")


if __name__ == "__main__":
    main()
