"""What models cost, as ratios and counts within one run.

With --gpu it times entering on device 0, with one known stream. Without, entering and swapping in the CPU's pool.
"""

import argparse
import ctypes
import mmap
import statistics
import time
from collections.abc import Callable

import aclalloc

MiB = 1 << 20
ROUNDS = 9
ENTRIES = 20_000
SIZE = 512 * MiB


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def entering(model: aclalloc.Model) -> None:
    def in_tag() -> None:
        for _ in range(ENTRIES):
            with aclalloc.tag("plain"):
                pass

    def in_model() -> None:
        for _ in range(ENTRIES):
            with model.active():
                pass

    pairs = [(seconds(in_model), seconds(in_tag)) for _ in range(ROUNDS)]
    ours, tags = (statistics.median(times) / ENTRIES * 1e6 for times in zip(*pairs, strict=True))
    print(f"entering and leaving: {ours:.2f} µs, a tag {tags:.2f} µs, ratio {ours / tags:.2f} (at most 2)")


def copy_into_fresh_pages(source: int) -> float:
    with mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE) as fresh:
        address = ctypes.addressof(ctypes.c_char.from_buffer(fresh))
        return seconds(lambda: ctypes.memmove(address, source, SIZE))


def swapping(read_only: bool) -> None:
    model = aclalloc.Model(f"read_only={read_only}", read_only=read_only)
    with model.loading():
        weights = aclalloc.malloc(SIZE, "cpu")
        ctypes.memset(weights, 1, SIZE)

    def cycle() -> float:
        aclalloc.sleep(model.name, device="cpu")
        start = time.perf_counter()
        with model.active():
            waking = time.perf_counter() - start
            return copy_into_fresh_pages(weights) / waking

    cycle()
    pins, saved = aclalloc.stat("pin_count", "cpu"), model.stats("cpu")["saved_bytes"]
    rate = statistics.median(cycle() for _ in range(ROUNDS))
    pins, saved = aclalloc.stat("pin_count", "cpu") - pins, model.stats("cpu")["saved_bytes"] - saved
    print(
        f"{model.name}: later cycles pin {pins} times (0), and save {saved // ROUNDS // MiB} of {SIZE // MiB} MiB; "
        f"a wake runs at {rate:.2f} of memcpy's rate into fresh pages (at least 0.8)"
    )
    aclalloc.free(weights, "cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    is_on_gpu = parser.parse_args().gpu
    print("Device 0:" if is_on_gpu else "The CPU's pool:")
    awake = aclalloc.Model("awake")
    with awake.loading():
        aclalloc.malloc(MiB, 0 if is_on_gpu else "cpu")
    entering(awake)
    if not is_on_gpu:
        swapping(False)
        swapping(True)


if __name__ == "__main__":
    main()
