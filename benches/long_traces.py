"""Times `aclalloc replay` and `aclalloc report` on long traces, and takes their peak memory.

    python3 benches/long_traces.py target/release/aclalloc [--events 1000000 10000000]

The traces are seeded, and are written to a temporary folder: 10 million events take under 1 GB.
"""

import argparse
import os
import random
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MOST_LIVE = 2000
STREAMS = 4
TAGS = 12
SIZES = 500
MIB = 1 << 20


class Event(NamedTuple):
    microseconds: int
    is_free: bool
    pointer: int
    size: int
    stream: int


def workload(events: int, reuses_pointers: bool) -> Iterator[Event]:
    """Blocks of up to 16 MiB that are freed in random order, but for one small one in 100."""
    generator = random.Random(1)
    sizes = [int(2 ** generator.uniform(4, 24)) for _ in range(SIZES)]
    live: list[Event] = []
    spare_pointers: list[int] = []
    for number in range(events):
        if len(live) > generator.random() * MOST_LIVE:
            index = generator.randrange(len(live))
            live[index], live[-1] = live[-1], live[index]
            block = live.pop()
            if reuses_pointers:
                spare_pointers.append(block.pointer)
            yield Event(number, True, *block[2:])
            continue
        pointer = spare_pointers.pop() if spare_pointers else 0x7F00_0000_0000 + 512 * number
        if generator.random() < 0.01:
            yield Event(number, False, pointer, generator.randrange(1, 4096), number % STREAMS)
        else:
            live.append(Event(number, False, pointer, generator.choice(sizes), number % STREAMS))
            yield live[-1]


def write_log(path: Path, events: int) -> None:
    """No pointer comes twice, which is the most for the reader to remember."""
    with path.open("w") as file:
        file.write("Thread,Time,Action,Pointer,Size,Stream,Tag\n")
        for microseconds, is_free, pointer, size, stream in workload(events, reuses_pointers=False):
            time = f"10:{microseconds // 60_000_000:02}:{microseconds % 60_000_000 / 1e6:09.6f}"
            action = "free" if is_free else "allocate"
            file.write(f"1,{time},{action},{pointer:#x},{size},{stream:#x},tag{size % TAGS}\n")


def write_snapshot(path: Path, events: int) -> None:
    """The instructions that `pickle.dump` would write, without the gigabytes that it would need."""
    words = ["action", "addr", "size", "stream", "time_us", "frames", "alloc", "free_requested"]
    words += ["free_completed", "segments", "device_traces"]
    get = {word: b"h" + bytes([index]) for index, word in enumerate(words)}
    definitions = b"".join(b"\x8c" + bytes([len(word)]) + word.encode() + b"\x94" for word in words)
    with path.open("wb") as file:
        file.write(
            b"\x80\x04}(N(" + definitions + b"t" + get["segments"] + b"]" + get["device_traces"] + b"]]("
        )
        for microseconds, is_free, pointer, size, stream in workload(events, reuses_pointers=True):
            fields = get["addr"] + b"\x8a\x08" + struct.pack("<Q", pointer)
            for key, number in [("size", size), ("stream", stream), ("time_us", microseconds)]:
                fields += get[key] + b"J" + struct.pack("<i", number)
            for action in ["free_requested", "free_completed"] if is_free else ["alloc"]:
                file.write(b"}\x94(" + get["action"] + get[action] + fields + get["frames"] + b"]\x94u")
            if microseconds % 1000 == 999:
                file.write(b"e(")
        file.write(b"eau.")


def measure(command: list[str]) -> tuple[float, float]:
    """Processor seconds, and the MiB resident in its largest process, which holds the trace too."""
    environment = {"ACLALLOC_CONFIG": "backend=host"}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", type=Path)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    print("format    command      events  CPU s  ns/event  peak MiB  page MB")
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder, "trace"), Path(folder, "report.html")
        for name, write in [("log", write_log), ("snapshot", write_snapshot)]:
            for events in arguments.events:
                write(trace, events)
                for action, options in [("replay", ["--passes", "3"]), ("report", ["-o", str(page)])]:
                    seconds, mib = measure([str(arguments.command.absolute()), action, str(trace), *options])
                    figures = f"{events:12,} {seconds:6.1f} {1e9 * seconds / events:9.0f} {mib:9.0f}"
                    page_size = f"{page.stat().st_size / 1e6:8.2f}" if options else ""
                    print(f"{name:9} {action} {figures} {page_size}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
