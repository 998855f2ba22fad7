"""`aclalloc export`, as the viewers that it is meant for read it."""

import csv
import pickle
import re
import shutil
import sys

import pytest
from processes import ROOT, MiB, run
from test_insight import check_with_pytorch, command

NAME, FILE = '<b>"é";\\', '/home/me/a "b", <c>.py'


@pytest.fixture
def export(tmp_path):
    """Exports the run of `make_leak.py`, whose leak has odd names."""
    log = tmp_path / "run.csv"
    run(sys.executable, ROOT / "tests/cli/make_leak.py", log, "log", f"LEAK[0] = {NAME!r}, {FILE!r}, 12")

    def write(name, *options):
        command("export", log, "-o", tmp_path / name, *options)
        return tmp_path / name

    return write


def test_pprof_reads_the_live_and_the_allocated_bytes_by_line(export):
    if not (shutil.which("pprof") or shutil.which("go")):
        pytest.skip("neither pprof nor go is on the PATH")
    pprof = ["pprof"] if shutil.which("pprof") else ["go", "tool", "pprof"]

    def cumulative(path, *options):
        text = run(*pprof, "-top", "-lines", "-unit=MB", *options, path).stdout
        return {place: int(mib) for mib, place in re.findall(r" (\d+)MB +[\d.]+%  (\S.*:\d+)$", text, re.M)}

    leak, scratch = f"{NAME} {FILE}:12", "forward /home/me/model.py:30"
    at_failure = cumulative(export("heap.pb.gz"))
    assert (at_failure[leak], at_failure["<module> /home/me/train.py:20"]) == (
        576,
        640,
    ) and scratch not in at_failure
    assert cumulative(export("heap.pb.gz", "--at", "peak"))[scratch] == 16
    assert cumulative(export("heap.pb.gz"), "-sample_index=alloc_space")[scratch] == 144 * 16


def test_perfetto_reads_the_counters_the_blocks_and_the_failure(export, tmp_path):
    processor = shutil.which("trace_processor_shell") or shutil.which("trace_processor")
    if not processor:
        pytest.skip("Perfetto's trace_processor is not on the PATH, and no package of its makers holds it")
    (tmp_path / "query.sql").write_text("""
        select hex(name), cast(max(value) as int) from counter join counter_track on track_id = counter_track.id group by name
        union all select hex(name), count(*) from slice group by name
        union all select hex(name), value from stats where severity = 'error' and value > 0
    """)
    _, *rows = filter(
        None, csv.reader(run(processor, "-q", tmp_path / "query.sql", export("run.json")).stdout.splitlines())
    )
    leak, weights, scratch = (
        f"{FILE}:12 in {NAME}",
        "/home/me/train.py:7 in main",
        "/home/me/model.py:30 in forward",
    )
    peaks = {"live": 652, leak: 576, weights: 64, scratch: 16}
    slices = {leak: 144, weights: 8, scratch: 144, "peak": 1, "out of memory": 1, "teardown": 1}
    found = {bytes.fromhex(name).decode(): int(value) for name, value in rows}
    assert found == {f"{name} bytes": mib * MiB for name, mib in peaks.items()} | slices


def test_pytorchs_viewer_reads_the_frames_of_a_recording(export):
    path = export("snapshot.pickle")
    summary, history, folded = check_with_pytorch(path)
    assert "total_allocated: 640.0MiB" in summary and "raise OutOfMemoryError # 16.0MiB requested" in history
    assert sum(int(row.split()[-1]) for row in folded.splitlines() if "<c>.py:12:" in row) == 576 * MiB
    blocks = pickle.loads(path.read_bytes())["segments"][0]["blocks"]
    assert blocks[8]["frames"][0] == {"filename": FILE, "line": 12, "name": NAME}
