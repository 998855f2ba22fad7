"""Turns a snapshot into what `torch.cuda.memory._snapshot()` returns. It does not need PyTorch.

PyTorch's tools group blocks by call stack, so a block's tag becomes its outermost frame.
"""

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._errors import Error
from ._objects import CPU

Record = dict[str, Any]

ACTIONS = {"allocate": ["alloc"], "free": ["free_requested", "free_completed"], "allocate failure": ["oom"]}
ALIGNMENT = 512
SMALL_SEGMENT = 2 << 20


class Block(NamedTuple):
    address: int
    size: int
    stream: int
    frames: list[Record]

    @property
    def end(self) -> int:
        return self.address + self.size


class Stacks:
    """Blocks with the same stack and tag share one list of frames, which a pickle then holds once."""

    def __init__(self, snapshot: Record) -> None:
        self._frames = [
            {"filename": frame["file"], "line": frame["line"], "name": frame["function"]}
            for frame in snapshot.get("frames", [])
        ]
        self._stacks: list[list[int]] = snapshot.get("stacks", [])
        self._made: dict[tuple[int | None, str | None], list[Record]] = {}

    def block(self, record: Record) -> Block:
        stack, tag = key = record.get("stack"), record["tag"]
        if key not in self._made:
            numbers = [] if stack is None else _item(self._stacks, stack, "stack")
            tags = [] if tag is None else [{"filename": "tag", "line": 0, "name": tag}]
            self._made[key] = [_item(self._frames, number, "frame") for number in numbers] + tags
        return Block(int(record["address"], 16), record["size"], int(record["stream"], 16), self._made[key])


def as_torch_snapshot(snapshot: Record) -> Record:
    stacks = Stacks(snapshot)
    used = [each for each in snapshot["devices"] if each["segments"] or each["blocks"] or _history(each)]
    # PyTorch's own profiler also gives the CPU the number after the last GPU's.
    after_the_gpus = max((device["device"] + 1 for device in used), default=0)
    devices = {after_the_gpus if device["device"] == CPU else device["device"]: device for device in used}
    histories = [_history(devices[at]) if at in devices else [] for at in range(max(devices, default=0) + 1)]
    return {
        "segments": [
            segment for at, device in sorted(devices.items()) for segment in _segments(at, device, stacks)
        ],
        "device_traces": [
            [entry for event in history for entry in _entries(event, stacks)] for history in histories
        ],
        "external_annotations": [],
        "allocator_settings": {},
        "aclalloc_snapshot_version": snapshot["version"],
    }


def _item(items: list[Any], number: int, kind: str) -> Any:
    if number not in range(len(items)):
        raise Error(f"the snapshot refers to {kind} {number!r}, and has only {len(items)}")
    return items[int(number)]


def _history(device: Record) -> list[Record]:
    events: list[Record] = device["history"] or device.get("failures", [])
    return events


def _entries(event: Record, stacks: Stacks) -> Iterator[Record]:
    address, size, stream, frames = stacks.block(event)
    for action in ACTIONS.get(event["action"], []):
        room = event.get("room")
        free = max(room["capacity_bytes"] - room["reserved_bytes"], 0) if room else 0
        where = {"device_free": free} if action == "oom" else {"addr": address}
        when = {"time_us": event["time_us"], "frames": frames}
        yield {"action": action, **where, "size": size, "stream": stream, **when}


def _outermost(records: list[Record], stacks: Stacks) -> list[Block]:
    """By address, and none overlapping. A user's block hides the built-in one that it was cut from."""
    shown: list[Block] = []
    for record in sorted(records, key=lambda record: record["allocator"] != "user"):
        block = stacks.block(record)
        at = bisect.bisect_left(shown, (block.address,))
        if all(
            other.end <= block.address or block.end <= other.address
            for other in shown[max(at - 1, 0) : at + 1]
        ):
            shown.insert(at, block)
    return shown


def _segments(number: int, device: Record, stacks: Stacks) -> list[Record]:
    """A block outside the pool is a segment of its own."""
    runs = sorted((int(run["address"], 16), run["size"]) for run in device["segments"])
    inside: list[list[Block]] = [[] for _ in runs]
    alone = []
    for block in _outermost(device["blocks"], stacks):
        at = bisect.bisect_left(runs, (block.address + 1,)) - 1
        if at >= 0 and block.end <= sum(runs[at]):
            inside[at].append(block)
        else:
            alone.append(_segment(number, block.address, block.size, [block]))
    pooled = [_segment(number, *run, blocks) for run, blocks in zip(runs, inside, strict=True)]
    return sorted(pooled + alone, key=lambda segment: segment["address"])


def _segment(device: int, start: int, size: int, blocks: list[Block]) -> Record:
    def piece(address: int, end: int, block: Block | None = None) -> Record:
        return {
            "address": address,
            "size": end - address,
            "requested_size": block.size if block else 0,
            "state": "active_allocated" if block else "inactive",
            "frames": block.frames if block else [],
        }

    pieces, covered = [], start
    limits = [*(block.address for block in blocks), start + size][1:]
    for block, limit in zip(blocks, limits, strict=True):
        end = min(block.end + -block.size % ALIGNMENT, limit)
        pieces += [piece(covered, block.address), piece(block.address, end, block)]
        covered = end
    pieces = [each for each in [*pieces, piece(covered, start + size)] if each["size"] > 0]
    allocated = sum(each["size"] for each in pieces if each["requested_size"])
    return {
        "device": device,
        "address": start,
        "total_size": size,
        "allocated_size": allocated,
        "active_size": allocated,
        "requested_size": sum(block.size for block in blocks),
        "stream": blocks[0].stream if blocks else 0,
        "segment_type": "small" if size <= SMALL_SEGMENT else "large",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "frames": [],
        "blocks": pieces,
    }
