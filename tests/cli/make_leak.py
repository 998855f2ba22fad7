"""Writes the run of a job that leaks one tensor a step: make_leak.py FILE FORMAT [CHANGE]

FORMAT is `log`, `plain-log` (no stacks), `snapshot`, `pickle` or `torch-json`. CHANGE is a statement that may
alter the job's figures first.

Line 7 loads 64 MiB of weights. In each step, model.py:30 takes 16 MiB of scratch and line 12 keeps 4 MiB.
After 144 steps the scratch no longer fits into 654 MiB, and then everything is freed.
"""

import csv
import json
import pickle
import sys

MIB = 1 << 20
TEARDOWN_THREAD = 2**32 - 1
LIBRARY = "/venv/lib/python3.12/site-packages/torch/nn/modules/"
MAIN = ("<module>", "/home/me/train.py", 20)
WEIGHTS = [("to", LIBRARY + "module.py", 1300), ("main", "/home/me/train.py", 7), MAIN]
SCRATCH = [
    ("forward", LIBRARY + "linear.py", 125),
    ("forward", "/home/me/model.py", 30),
    ("main", "/home/me/train.py", 11),
    MAIN,
]
LEAK = [("main", "/home/me/train.py", 12), MAIN]
steps, leaks, fails, is_marked, tears_down, capacity = 144, True, True, True, True, 654 * MIB

path, kind, *changes = sys.argv[1:]
for change in changes:
    exec(change)

# Each is an action, an address, a size, a stack and a thread.
events = []
live = {}


def allocate(size, stack):
    address = max((start + live[start][0] for start in live), default=0x7F00_0000_0000)
    live[address] = (size, stack)
    events.append(("allocate", address, size, stack, 1))
    return address


def free(address, thread=1):
    events.append(("free", address, *live.pop(address), thread))


for _ in range(8):
    allocate(8 * MIB, WEIGHTS)
for _ in range(steps):
    free(allocate(16 * MIB, SCRATCH))
    kept = allocate(4 * MIB, LEAK)
    if not leaks:
        free(kept)
held = sum(size for size, _ in live.values())
room = {"live_bytes": held, "reserved_bytes": capacity, "capacity_bytes": capacity}
if fails:
    events.append(("allocate failure", 0, 16 * MIB, SCRATCH, 1))
for address in reversed(list(live) if tears_down else []):
    free(address, TEARDOWN_THREAD if is_marked else 1)

stacks = [WEIGHTS, SCRATCH, LEAK]
frames = list(dict.fromkeys(frame for stack in stacks for frame in stack))
own_frames = [dict(zip(("function", "file", "line"), frame, strict=True)) for frame in frames]
own_stacks = [[frames.index(frame) for frame in stack] for stack in stacks]


def write_log(file, has_stacks):
    def row(*fields):
        csv.writer(file, lineterminator="\n").writerow(fields if has_stacks else fields[:7])

    row("Thread", "Time", "Action", "Pointer", "Size", "Stream", "Tag", "Device", "Stack", "Detail")
    for action, items in [("frame", own_frames), ("stack", own_stacks)] if has_stacks else []:
        for number, item in enumerate(items):
            row("", "", action, "", "", "", "", "", number, json.dumps(item))
    for number, (action, address, size, stack, thread) in enumerate(events):
        detail = json.dumps(room) if action == "allocate failure" else ""
        time = f"10:00:{number / 100:09.6f}"
        row(thread, time, action, hex(address), size, "0x0", "", 0, stacks.index(stack), detail)


def own_snapshot():
    def block(address, size, stack):
        return {
            "address": hex(address),
            "size": size,
            "stream": "0x0",
            "tag": None,
            "stack": stacks.index(stack),
        }

    history = [
        {"action": action, **block(address, size, stack), "thread": thread, "time_us": 10_000 * number}
        | ({"room": room} if action == "allocate failure" else {})
        for number, (action, address, size, stack, thread) in enumerate(events)
    ]
    device = {
        "device": 0,
        "blocks": [{**block(address, *rest), "allocator": "pool"} for address, rest in live.items()],
        "failures": [event for event in history if "room" in event],
        "history": history,
    }
    catalog = {"frames": own_frames, "stacks": own_stacks}
    return {"format": "aclalloc-snapshot", "version": 2, **catalog, "devices": [device]}


def torch_snapshot():
    def listed(stack):
        return [{"filename": file, "line": line, "name": function} for function, file, line in stack]

    def piece(address, size, stack):
        return {"address": address, "size": size, "state": "active_allocated", "frames": listed(stack)}

    actions = {
        "allocate": ["alloc"],
        "free": ["free_requested", "free_completed"],
        "allocate failure": ["oom"],
    }
    history = [
        {"action": name, "size": size, "stream": 0, "time_us": 10_000 * number}
        | ({"device_free": 0} if name == "oom" else {"addr": address})
        | {"frames": listed([MAIN] if action == "free" else stack)}
        for number, (action, address, size, stack, _) in enumerate(events)
        for name in actions[action]
    ]
    blocks = [piece(address, *rest) for address, rest in live.items()]
    segment = {
        "device": 0,
        "address": 0x7F00_0000_0000,
        "total_size": capacity,
        "stream": 0,
        "blocks": blocks,
    }
    return {"segments": [segment], "device_traces": [history]}


with open(path, "wb") if kind == "pickle" else open(path, "w", encoding="utf-8") as output:
    if kind == "pickle":
        pickle.dump(torch_snapshot(), output)
    elif kind.endswith("log"):
        write_log(output, has_stacks=kind == "log")
    else:
        json.dump(own_snapshot() if kind == "snapshot" else torch_snapshot(), output)
