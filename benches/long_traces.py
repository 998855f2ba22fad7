"""Times `aclalloc replay`, `report` and `why` on long traces with 10,000 stacks, and takes their peak memory.

    python3 benches/long_traces.py target/release/aclalloc [--events 1000000 10000000] [--formats log]

The traces are seeded, and are written to a temporary folder: 10 million events take under 2 GB.
"""

import argparse
import json
import os
import random
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MOST_LIVE = 2000
STREAMS = 4
TAGS = 12
SIZES = 500
STACKS = 10_000
DEPTH = 14
LEAKING_STACK = 0


class Event(NamedTuple):
    microseconds: int
    is_free: bool
    pointer: int
    size: int
    stream: int
    stack: int


def frame(number: int) -> tuple[str, str, int]:
    return f"function_{number}", f"/home/user/project/models/module_{number % 300}.py", number + 1


def stack(number: int) -> list[int]:
    """Frames of a binary tree of calls, from the innermost. So each stack has a site of its own."""
    return [(2**DEPTH + number) >> level for level in range(DEPTH + 1)]


def catalog() -> tuple[list[dict[str, Any]], list[list[int]]]:
    keys, frames = ["function", "file", "line"], map(frame, range(2**DEPTH + STACKS))
    return [dict(zip(keys, each, strict=True)) for each in frames], [*map(stack, range(STACKS))]


def workload(events: int, reuses_pointers: bool) -> Iterator[Event]:
    """Blocks of up to 16 MiB that are freed in random order, but for one small one in 100, which leaks."""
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
            yield Event(number, False, pointer, generator.randrange(1, 4096), number % STREAMS, LEAKING_STACK)
        else:
            size, site = generator.choice(sizes), generator.randrange(1, STACKS)
            live.append(Event(number, False, pointer, size, number % STREAMS, site))
            yield live[-1]


def write_log(path: Path, events: int) -> None:
    """No pointer comes twice, which is the most for the reader to remember."""
    with path.open("w") as file:
        file.write("Thread,Time,Action,Pointer,Size,Stream,Tag,Device,Stack,Detail\n")
        frames, stacks = catalog()
        for kind, details in [("frame", map(json.dumps, frames)), ("stack", map(json.dumps, stacks))]:
            for number, detail in enumerate(details):
                quoted = detail.replace('"', '""')
                file.write(f',,{kind},,,,,,{number},"{quoted}"\n')
        for microseconds, is_free, pointer, size, stream, site in workload(events, reuses_pointers=False):
            time = f"10:{microseconds // 60_000_000:02}:{microseconds % 60_000_000 / 1e6:09.6f}"
            action = "free" if is_free else "allocate"
            file.write(f"1,{time},{action},{pointer:#x},{size},{stream:#x},tag{size % TAGS},0,{site},\n")


def write_snapshot(path: Path, events: int) -> None:
    """This library's own, which at 10 million events has the largest `history`."""
    frames, stacks = catalog()
    start = {"format": "aclalloc-snapshot", "version": 2, "frames": frames, "stacks": stacks}
    live: dict[int, str] = {}
    with path.open("w") as file:
        file.write(json.dumps(start)[:-1] + ', "devices": [{"device": 0, "history": [')
        for microseconds, is_free, pointer, size, stream, site in workload(events, reuses_pointers=True):
            if is_free:
                action, block = "free", live.pop(pointer)
            else:
                block = f'"address": "{pointer:#x}", "size": {size}, "stream": "{stream:#x}", "tag": null'
                action, block = "allocate", live.setdefault(pointer, f'{block}, "stack": {site}')
            when = f'"thread": 1, "time_us": {microseconds}'
            file.write(f'{"," if microseconds else ""}\n{{"action": "{action}", {block}, {when}}}')
        file.write('], "blocks": [' + ",".join(f"{{{block}}}" for block in live.values()) + "]}]}")


def write_pickle(path: Path, events: int) -> None:
    """The instructions that `pickle.dump` would write for PyTorch, without the gigabytes that it would need."""

    def text(word: str) -> bytes:
        return b"\x8c" + bytes([len(word)]) + word.encode()

    words = ["action", "addr", "size", "stream", "time_us", "frames", "alloc", "free_requested"]
    words += ["free_completed", "segments", "device_traces", "name", "filename", "line"]
    get = {word: b"h" + bytes([index]) for index, word in enumerate(words)}
    definitions = [text(word) + b"\x94" for word in words]
    frames, stacks = catalog()
    for each in frames:
        fields = get["name"] + text(each["function"]) + get["filename"] + text(each["file"])
        definitions.append(b"}\x94(" + fields + get["line"] + b"J" + struct.pack("<i", each["line"]) + b"u")
    # As in PyTorch, the frames are shared, and each allocation and each free has a list of its own.
    lists = [
        b"]\x94(" + b"".join(b"j" + struct.pack("<I", len(words) + at) for at in each) + b"e"
        for each in stacks
    ]
    remembered = len(definitions)
    with path.open("wb") as file:
        file.write(b"\x80\x04}(N(" + b"".join(definitions) + b"t" + get["segments"] + b"]")
        file.write(get["device_traces"] + b"]](")
        for microseconds, is_free, pointer, size, stream, site in workload(events, reuses_pointers=True):
            fields = get["addr"] + b"\x8a\x08" + struct.pack("<Q", pointer)
            for key, number in [("size", size), ("stream", stream), ("time_us", microseconds)]:
                fields += get[key] + b"J" + struct.pack("<i", number)
            entries = [("free_requested" if is_free else "alloc", lists[site])]
            entries += [("free_completed", b"j" + struct.pack("<I", remembered + 1))] if is_free else []
            for action, listed in entries:
                file.write(b"}\x94(" + get["action"] + get[action] + fields + get["frames"] + listed + b"u")
            remembered += len(entries) + 1
            if microseconds % 1000 == 999:
                file.write(b"e(")
        file.write(b"eau.")


WRITERS = {"log": write_log, "snapshot": write_snapshot, "pickle": write_pickle}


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
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=[*WRITERS])
    parser.add_argument(
        "--actions", nargs="+", choices=["replay", "report", "why"], default=["replay", "report", "why"]
    )
    arguments = parser.parse_args()
    print("format    command      events  CPU s  ns/event  peak MiB  page MB")
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder, "trace"), Path(folder, "report.html")
        options = {"replay": ["--passes", "3"], "report": ["-o", str(page)], "why": []}
        for name in arguments.formats:
            for events in arguments.events:
                WRITERS[name](trace, events)
                for action in arguments.actions:
                    seconds, mib = measure(
                        [str(arguments.command.absolute()), action, str(trace), *options[action]]
                    )
                    figures = f"{events:12,} {seconds:6.1f} {1e9 * seconds / events:9.0f} {mib:9.0f}"
                    page_size = f"{page.stat().st_size / 1e6:8.2f}" if action == "report" else ""
                    print(f"{name:9} {action:6} {figures} {page_size}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
