"""Metrics, recordings and snapshots, as the programs that they are meant for read them."""

import csv
import ctypes
import json
import math
import pickle
import tempfile
from pathlib import Path

import pytest
from processes import ON_FAKE, ON_HOST, ROOT, MiB, isolated, run

import aclalloc

ODD_TAGS = ['a"b\\c', "line\nbreak\r", "=cmd|x", "é},{x=", " spaced, out "]


def allocate(size, tag, device=0):
    with aclalloc.tag(tag):
        return aclalloc.malloc(size, device)


def command(*arguments):
    return run(Path(aclalloc.__file__).parent / "bin" / "aclalloc", *arguments, env=ON_HOST)


def replayed(path):
    return json.loads(command("replay", "--json", "--passes", "1", path).stdout)["results"][0]


@isolated(ON_FAKE)
def test_prometheus_reads_every_statistic_of_every_device_and_tag():
    from prometheus_client.parser import text_string_to_metric_families

    for size, tag in enumerate(ODD_TAGS, 1):
        allocate(size, tag, device=size % 2)
    aclalloc.free(allocate(MiB, "big"), 0)
    aclalloc.configure_tag("big", budget="4MiB")

    def read():
        families = list(text_string_to_metric_families(aclalloc.metrics()))
        assert len({family.name for family in families}) == len(families)
        assert all(
            (family.type == "counter") == family.samples[0].name.endswith("_total") for family in families
        )
        return {
            (sample.name, int(sample.labels["device"]), sample.labels.get("tag")): sample.value
            for family in families
            for sample in family.samples
        }

    samples = read()
    for size, tag in enumerate(ODD_TAGS, 1):
        assert samples["aclalloc_tag_live_bytes", size % 2, tag] == size
        assert samples["aclalloc_tag_budget_bytes", size % 2, tag] == math.inf
    for device in 0, 1:
        values = [value for (_, at, tag), value in samples.items() if (at, tag) == (device, None)]
        assert sorted(values) == sorted([*aclalloc.stats(device).values(), math.inf])
    assert samples["aclalloc_tag_budget_bytes", 0, "big"] == 4 * MiB
    assert samples["aclalloc_alloc_total", 0, None] == 3
    assert samples["aclalloc_tag_peak_live_bytes", 0, "big"] == MiB
    aclalloc.reset_peaks(0)
    assert read()["aclalloc_tag_peak_live_bytes", 0, "big"] == 0


@isolated(ON_FAKE)
def test_a_recording_is_plain_csv_and_replays():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "my trace.csv"
        aclalloc.configure(trace=path)
        for tag in ODD_TAGS * 100:
            aclalloc.free(allocate(MiB, tag), 0)
        aclalloc.configure(trace=None)
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        assert [row["Tag"] for row in rows[:10:2]] == [
            ODD_TAGS[0],
            r"line\nbreak\r",
            "'=cmd|x",
            *ODD_TAGS[3:],
        ]
        assert len({int(row["Thread"]) for row in rows}) == 1
        result = replayed(path)
    assert (len(rows), result["events"], result["peak_live_bytes"], result["notes"]) == (1000, 1000, MiB, {})


def check_with_pytorch(path):
    """Returns the summary, the history and the stacks, as PyTorch's own code prints them."""
    from torch.cuda import _memory_viz

    data = pickle.loads(path.read_bytes())
    for segment in data["segments"]:
        ends = [block["address"] + block["size"] for block in segment["blocks"]]
        assert [segment["address"], *ends[:-1]] == [block["address"] for block in segment["blocks"]]
    assert "snapshot.pickle" in _memory_viz.trace_plot(data) and _memory_viz.segment_plot(data)
    return _memory_viz.segsum(data), _memory_viz.trace(data), _memory_viz.memory(data, format_flamegraph=str)


@isolated(ON_FAKE)
def test_pytorch_reads_a_snapshot_with_scattered_and_cpu_blocks():
    aclalloc.configure(history=True, limit="64MiB")
    blocks = [allocate(8 * MiB, "kv") for _ in range(7)]
    allocate(1000, "small")
    for block in blocks[::2]:
        aclalloc.free(block, 0)
    allocate(30 * MiB, "kv")
    assert aclalloc.stat("stitched_count") == 1
    with pytest.raises(aclalloc.OutOfMemoryError):
        allocate(40 * MiB, "kv")
    aclalloc.malloc(5, aclalloc.CPU)
    with tempfile.TemporaryDirectory() as folder:
        path, stored = Path(folder) / "snapshot.pickle", Path(folder) / "snapshot.json"
        aclalloc.dump_snapshot(path)
        stored.write_text(json.dumps(aclalloc.snapshot(), indent=1))
        summary, history, stacks = check_with_pytorch(path)
        segments = [each for each in pickle.loads(path.read_bytes())["segments"] if each["device"] == 0]
        assert replayed(path)["peak_live_bytes"] == replayed(stored)["peak_live_bytes"] == 56 * MiB + 1000
    assert sum(each["total_size"] for each in segments) == aclalloc.stat("reserved_bytes")
    assert sum(each["requested_size"] for each in segments) == aclalloc.stat("live_bytes")
    assert "total_allocated: 54.0MiB" in summary
    assert history.count("\ndel ") == 4 and "OutOfMemoryError # 40.0MiB" in history and "Device 1" in history
    assert f"active_allocated;tag:0:kv {30 * MiB}\n" in stacks


def test_the_stored_snapshot_still_converts_and_a_later_one_is_refused(tmp_path):
    stored, path = json.loads((ROOT / "tests/formats/snapshot-1.json").read_bytes()), tmp_path / "a.pickle"
    aclalloc.dump_snapshot(path, stored)
    summary, history, _ = check_with_pytorch(path)
    assert (
        "segments: 3\ntotal_reserved: 8.0MiB\ntotal_allocated: 4.0MiB" in summary and "6 entries" in history
    )
    before = path.read_bytes()
    for bad, cause in (
        (stored | {"version": 3}, "version 3"),
        ({}, "not a snapshot"),
        ("a.json", "not a snapshot"),
    ):
        with pytest.raises(aclalloc.Error, match=cause):
            aclalloc.dump_snapshot(path, bad)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_snapshot_that_replaces_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "a.pickle").touch(0o600)
    aclalloc.dump_snapshot(path, json.loads((ROOT / "tests/formats/snapshot-1.json").read_bytes()))
    assert path.stat().st_size > 0 and path.stat().st_mode & 0o777 == 0o600


@isolated(ON_FAKE)
def test_a_snapshot_of_nothing_or_of_the_cpu_alone_is_one_device():
    with tempfile.TemporaryDirectory() as folder:
        for devices in [], [0]:
            aclalloc.dump_snapshot(path := Path(folder) / "snapshot.pickle")
            data = pickle.loads(path.read_bytes())
            assert ([each["device"] for each in data["segments"]], data["device_traces"]) == (devices, [[]])
            aclalloc.malloc(5, aclalloc.CPU)


@isolated(ON_HOST)
def test_debug_finds_what_the_cpu_does_wrong():
    aclalloc.configure(debug=True)
    block = aclalloc.malloc(100, aclalloc.CPU)
    assert ctypes.string_at(block, 100) == b"\xff" * 100
    ctypes.memset(block, 0, 101)
    assert aclalloc.check_blocks() == 1
    aclalloc.free(block, aclalloc.CPU)
    ctypes.memset(block, 0, 1)
    assert aclalloc.check_blocks() == 2
