"""`stacks=on` with plain Python. This file runs on every supported version."""

import asyncio
import csv
import json
import os
import pickle
import re
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from processes import ON_FAKE, ON_HOST, ROOT, MiB, isolated, run
from under_run import COMMAND

import aclalloc

STACKS = {"ACLALLOC_CONFIG": "backend=host,stacks=on"}
TEARDOWN = str(2**32 - 1)


def allocate(size=1):
    return aclalloc.malloc(size, aclalloc.CPU)


def stacks():
    """The stack of each live block, by its address, as (function, file, line) from the innermost."""
    taken = aclalloc.snapshot()
    frames = [(frame["function"], frame["file"], frame["line"]) for frame in taken.get("frames", [])]
    blocks = [block for device in taken["devices"] for block in device["blocks"] if "stack" in block]
    return {
        int(block["address"], 16): [frames[at] for at in taken["stacks"][block["stack"]]] for block in blocks
    }


def allocate_and_check():
    """Holds the library's stack against Python's own."""
    block, expected, frame = allocate(), [], sys._getframe(1)
    while frame:
        expected.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    package = os.path.dirname(aclalloc.__file__)
    assert stacks()[block][2:] == [each for each in expected if not each[1].startswith(package)]
    aclalloc.free(block, aclalloc.CPU)


def script(folder, code, name="job.py"):
    (path := folder / name).write_text(textwrap.dedent(code).lstrip())
    return path


@isolated(STACKS)
def test_frames_are_those_of_pythons_own_tracebacks():
    class Größe:
        def __init__(self):
            allocate_and_check()

        @property
        def 大きさ(self):
            return allocate_and_check()

    def generate():
        yield allocate_and_check()
        yield from map(lambda _: allocate_and_check(), range(2))

    @aclalloc.tag("scoped")
    async def handle():
        await asyncio.sleep(0)
        allocate_and_check()

    # Often enough for the interpreter to specialise the calls.
    for _ in range(70):
        assert Größe().大きさ is None
        list(generate())
    asyncio.run(handle())
    failures = []
    threading.excepthook = failures.append
    (thread := threading.Thread(target=allocate_and_check)).start()
    thread.join()
    assert not failures
    sys.settrace(trace := lambda *_: trace)
    list(generate())
    sys.settrace(None)
    long_steps = "for _ in range(2):\n" + " x = 1\n" * 300 + "\n" * 5000 + " f(\n\n f() or 1) if 0 else f()"
    exec(compile(long_steps, "/🦀/long.py", "exec"), {"f": allocate_and_check})


@isolated(STACKS)
def test_code_that_takes_the_address_of_freed_code_has_its_own_frames():
    addresses, expected = set(), {}
    for number in range(200):
        file, line, names = f"/{number % 7 // 3}.py", 2 + number % 3, {"allocate": allocate}
        code = compile("x = 0" + "\n" * (line - 1) + "block = allocate()", file, "exec")
        exec(code, names)
        addresses.add(id(code))
        expected[names["block"]] = ("<module>", file, line)
        del code
    assert len(addresses) < 20
    assert {block: stack[1] for block, stack in stacks().items()} == expected


@isolated(STACKS)
def test_deep_recursion_gives_a_shorter_stack():
    def descend(depth):
        return descend(depth - 1) if depth else allocate()

    sys.setrecursionlimit(20_000)
    threading.stack_size(256 * MiB)
    (thread := threading.Thread(target=descend, args=(10_000,))).start()
    thread.join()
    (stack,) = stacks().values()
    assert 200 < len(stack) <= 256 and [name for name, _, _ in stack[:2]] == ["allocate", "descend"]


@isolated(ON_HOST)
def test_the_setting_can_change_while_blocks_are_live():
    early = allocate(MiB)
    aclalloc.configure(stacks=True, limit="8MiB")
    late = allocate(2 * MiB)
    assert list(stacks()) == [late] and aclalloc.snapshot()["version"] == 2
    with pytest.raises(aclalloc.OutOfMemoryError, match="2.0 MiB in 1 block; 1.0 MiB in 1 block from before"):
        allocate(8 * MiB)
    aclalloc.free(early, aclalloc.CPU)
    aclalloc.configure(stacks=False)
    with pytest.raises(aclalloc.OutOfMemoryError, match="stacks=on, or use aclalloc run --stacks"):
        allocate(8 * MiB)
    assert aclalloc.snapshot()["version"] == 1


@isolated(ON_FAKE, ACLALLOC_CONFIG="stacks=on")
def test_the_error_counts_only_the_blocks_that_are_in_the_way():
    def on_another_device():
        aclalloc.malloc(9 * MiB, 1)

    def of_another_tag():
        aclalloc.malloc(7 * MiB, 0)

    on_another_device(), of_another_tag()
    aclalloc.configure_tag("small", budget="8MiB")
    with aclalloc.tag("small"):
        for line in range(1, 8):
            exec("\n" * line + "aclalloc.malloc(MiB + line, 0)")
        with pytest.raises(aclalloc.OutOfMemoryError) as error:
            aclalloc.malloc(2 * MiB, 0)
    assert re.findall(r"(\S+:\d+) in", str(error.value)) == [f"<string>:{line}" for line in range(8, 3, -1)]
    assert "and 2 more with 2.0 MiB. To make room" in str(error.value)
    assert aclalloc.snapshot()["devices"][0]["failures"][0]["room"]["budget_bytes"] == 8 * MiB
    with pytest.raises(aclalloc.OutOfMemoryError, match="sites: [^;]* in of_another_tag holds 7.0 MiB"):
        aclalloc.malloc(1 << 45, 0)


LEAKY_JOB = """
    import aclalloc, library
    weights = [library.tensor(1) for _ in range(8)]
    losses = []
    def step():
        scratch = library.tensor(2)
        losses.append(library.tensor(4))
    while True:
        step()
"""
LIBRARY = """
    import aclalloc
    class tensor:
        def __init__(self, size):
            self.block = 0
            self.block = aclalloc.malloc(size << 20, "cpu")
        def __del__(self, free=aclalloc.free):
            free(self.block, -1)
"""


def run_leaky_job(folder, config, name="job.py"):
    (packages := folder / "site-packages").mkdir()
    script(packages, LIBRARY, "library.py")
    command = [
        COMMAND,
        "run",
        "--stacks",
        "--config",
        config,
        "--",
        sys.executable,
        script(folder, LEAKY_JOB, name),
    ]
    env = os.environ | ON_HOST | {"PYTHONPATH": f"{packages}:{os.environ['PYTHONPATH']}"}
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=600).stderr


def test_a_job_that_leaks_is_told_its_line_and_leaves_the_same_in_its_files(tmp_path):
    errors = run_leaky_job(tmp_path, "limit=64MiB,trace=run.csv,failure_snapshot=oom-%p.json")
    assert re.search(r"Largest sites: (.*)\. To make room", errors.split("OutOfMemoryError")[-1])[1].split(
        "; "
    ) == [
        f"{tmp_path}/job.py:6 in step holds 52.0 MiB in 13 blocks and has kept growing",
        f"{tmp_path}/job.py:2 in {'<module>' if sys.version_info >= (3, 12) else '<listcomp>'} holds 8.0 MiB in 8 blocks",
        f"{tmp_path}/job.py:5 in step holds 2.0 MiB in 1 block",
    ]

    (path,) = tmp_path.glob("oom-*.json")
    taken = json.loads(path.read_text())
    (device,), lines = taken["devices"], [taken["frames"][stack[1]]["line"] for stack in taken["stacks"]]
    (failure,) = device["failures"]
    assert path.name in errors and len(device["blocks"]) == 22
    assert [lines[stack] for stack in [*device["growing_stacks"], failure["stack"]]] == [6, 6]
    assert failure["room"] == {"live_bytes": 62 * MiB, "reserved_bytes": 62 * MiB, "capacity_bytes": 64 * MiB}

    with (tmp_path / "run.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Action"] in ("allocate", "free")]
    in_teardown = [row for row in rows if row["Thread"].strip() == TEARDOWN]
    assert rows[-22:] == in_teardown and sum(int(row["Size"]) for row in in_teardown) == 62 * MiB


def test_an_odd_file_name_stays_text(tmp_path):
    errors = run_leaky_job(tmp_path, "limit=64MiB,trace=run.csv", name='a,"\x1b[2J\n\udcff.py')
    shown = f'{tmp_path}/a,"\\u{{1b}}[2J\\n\ufffd.py'
    assert f"{shown}:6 in step" in errors
    with (tmp_path / "run.csv").open(newline="", encoding="utf-8") as file:
        frames = [json.loads(row["Detail"]) for row in csv.DictReader(file) if row["Action"] == "frame"]
    assert {"function": "step", "file": shown, "line": 6} in frames


def test_only_the_first_failure_writes_a_snapshot_and_the_command_leaves_it_alone(tmp_path):
    code = """
        import aclalloc
        aclalloc.malloc(1 << 20, "cpu")
        for size in 9 << 20, 10 << 20:
            try:
                aclalloc.malloc(size, "cpu")
            except aclalloc.OutOfMemoryError as error:
                print(error.code)
    """
    env = {"ACLALLOC_CONFIG": f"backend=host,limit=8MiB,failure_snapshot={tmp_path}/oom.json"}
    run(sys.executable, script(tmp_path, code), env=env)
    written = (tmp_path / "oom.json").read_bytes()
    assert [failure["size"] for failure in json.loads(written)["devices"][0]["failures"]] == [9 * MiB]
    trace = next(ROOT.glob("traces/*.csv.gz"))
    replay = subprocess.run([COMMAND, "replay", trace], env=os.environ | env, capture_output=True, text=True)
    assert "memory" in replay.stdout + replay.stderr and (tmp_path / "oom.json").read_bytes() == written

    env["ACLALLOC_CONFIG"] += "/no/folder"
    done = run(sys.executable, tmp_path / "job.py", env=env)
    assert done.stdout == "207001\n" * 2 and done.stderr.count("cannot be written") == 1


def test_a_killed_process_leaves_every_stack_before_its_use(tmp_path):
    code = """
        import aclalloc, itertools
        for number in itertools.count():
            file = "x" * (number % 900) + str(number)
            exec(compile("aclalloc.free(aclalloc.malloc(1, 'cpu'), 'cpu')", file, "exec"))
    """
    trace, env = (
        tmp_path / "run.csv",
        os.environ | {"ACLALLOC_CONFIG": "backend=host,stacks=on,trace=run.csv"},
    )
    with subprocess.Popen([sys.executable, script(tmp_path, code)], env=env, cwd=tmp_path) as job:
        while job.poll() is None and not (trace.exists() and trace.stat().st_size > 200_000):
            time.sleep(0.001)
        job.kill()
    known = {"frame": set(), "stack": set()}
    for row in csv.DictReader(line for line in trace.read_text().splitlines() if line.strip()):
        if row["Action"] in known:
            known[row["Action"]].add(int(row["Stack"]))
            assert row["Action"] == "frame" or set(json.loads(row["Detail"])) <= known["frame"]
        else:
            assert int(row["Stack"]) in known["stack"]
    assert len(known["stack"]) > 100


def test_threads_may_allocate_while_the_interpreter_ends(tmp_path):
    code = """
        import aclalloc, ctypes, threading
        from aclalloc._library import function
        malloc, free = function("aclallocMallocOnDevice"), function("aclallocFreeOnOwnStream")
        class Late:
            def __del__(self, malloc=malloc, place=ctypes.c_void_p(), write=__import__("os").write):
                write(1, b"%d" % malloc(place, 77, -1, None))
        def churn():
            block = ctypes.c_void_p()
            while True:
                malloc(block, 1, -1, None), free(block)
        late = Late()
        # With globals of its own, so that its frames do not keep `late` alive.
        churn = type(churn)(churn.__code__, {"ctypes": ctypes, "malloc": malloc, "free": free})
        for _ in range(3):
            threading.Thread(target=churn, daemon=True).start()
        aclalloc.malloc(1, "cpu")
    """
    env = {"ACLALLOC_CONFIG": f"backend=host,stacks=on,trace={tmp_path}/run.csv"}
    assert run(sys.executable, script(tmp_path, code), env=env, timeout=120).stdout == "0"
    text = (tmp_path / "run.csv").read_text()
    assert '""__del__""' in text and re.search(f"{TEARDOWN},[^,]*,allocate,[^,]*,77,", text)


def test_the_pickle_has_real_frames_and_a_missing_stack_is_an_error(tmp_path):
    stored, path = json.loads((ROOT / "tests/formats/snapshot-2.json").read_bytes()), tmp_path / "a.pickle"
    aclalloc.dump_snapshot(path, stored)
    frames = pickle.loads(path.read_bytes())["segments"][-1]["blocks"][0]["frames"]
    assert [(frame["name"], frame["line"]) for frame in frames[:3]] == [
        ("forward", 125),
        ("step", 12),
        ("<module>", 20),
    ]
    for change, cause in ({"stacks": [[0]]}, "stack 1"), ({"stacks": [[0], [-1]]}, "frame -1"):
        with pytest.raises(aclalloc.Error, match=f"refers to {cause},"):
            aclalloc.dump_snapshot(path, stored | change)
