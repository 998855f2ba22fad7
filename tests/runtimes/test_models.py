"""`aclalloc.Model` in threads, tasks and generators. `make test-pythons` runs this on each version of Python."""

import asyncio
import contextlib
import ctypes
import importlib.util
import inspect
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import types
from asyncio import to_thread as to_thread_by_name
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from processes import HERE, ON_HOST, MiB, isolated

import aclalloc
from aclalloc import CPU, Model, tag

SIZE = 8 * MiB
# Long enough for a turn that must not come to have come.
A_WHILE = 0.05

room_for_one = isolated({"ACLALLOC_CONFIG": "backend=host,limit=12MiB"})


def load(*names):
    models = [Model(name) for name in names]
    for model in models:
        with model.loading():
            model.weights = aclalloc.malloc(SIZE, CPU)
            ctypes.memset(model.weights, ord(model.name[0]), SIZE)
    return models


def check(model):
    assert ctypes.string_at(model.weights, SIZE) == model.name[0].encode() * SIZE


def serve(model):
    with model.active(timeout=30):
        check(model)


def charged(*names):
    """Those of the tags that a block counts for here."""
    before = [aclalloc.stat("live_bytes", CPU, tag=name) for name in names]
    address = aclalloc.malloc(1, CPU)
    found = [
        name
        for name, live in zip(names, before, strict=True)
        if aclalloc.stat("live_bytes", CPU, tag=name) > live
    ]
    aclalloc.free(address, CPU)
    return found


@room_for_one
def test_threads_take_turns():
    models = load("a", "b", "c")
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(serve, models * 6))
    assert [model.is_asleep for model in models].count(False) == 1
    assert all(model.stats(CPU)["wake_count"] > 0 for model in models)


async def take_turns(sleep, start):
    a, b = load("a", "b")
    order = []

    async def request(model):
        async with model.active() as entered:
            order.append(entered)
            await sleep(0)
            check(model)
            assert charged("a", "b") == [model.name]

    async with b.active():
        for model in (a, b):
            start(request, model)
            await sleep(A_WHILE)
        assert order == [] and charged("a", "b") == ["b"]
    while len(order) < 2:
        await sleep(0.001)
    assert order == [a, b] and charged("a", "b") == []


@room_for_one
def test_tasks_wait_their_turn_without_holding_up_the_loop():
    async def main():
        tasks = []
        await take_turns(asyncio.sleep, lambda work, model: tasks.append(asyncio.ensure_future(work(model))))
        await asyncio.gather(*tasks)

    asyncio.run(main())


@pytest.mark.skipif(not importlib.util.find_spec("trio"), reason="trio is not installed")
@room_for_one
def test_under_trio():
    import trio

    async def main():
        async with trio.open_nursery() as nursery:
            await take_turns(trio.sleep, nursery.start_soon)

    trio.run(main)


@room_for_one
def test_a_task_that_is_cancelled_or_fails_holds_up_nobody():
    a, b = load("a", "b")

    async def stay(model, timeout=None):
        async with model.active(timeout):
            await asyncio.Event().wait()

    async def main():
        inside, waiting = asyncio.ensure_future(stay(b)), asyncio.ensure_future(stay(a))
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError, match='"a" did not get its turn'):
            await stay(a, A_WHILE)
        with pytest.raises(aclalloc.OutOfMemoryError, match="deadlock"), a.active():
            pass
        for task in (waiting, inside):
            task.cancel()
            await asyncio.wait([task])
        with pytest.raises(KeyError):
            async with a.active():
                raise KeyError
        serve(b)

    asyncio.run(main())
    serve(a)


@room_for_one
def test_a_task_that_its_models_own_task_awaits_gets_an_error_or_goes_ahead():
    a, b = load("a", "b")

    async def use(model):
        async with model.active(timeout=20):
            check(model)

    async def by_way_of(start):
        await start(use(a))

    async def in_a_group(work):
        async with asyncio.TaskGroup() as group:
            group.create_task(work)

    async def main():
        ways = [asyncio.create_task, asyncio.gather, asyncio.shield]
        ways += [in_a_group] * hasattr(asyncio, "TaskGroup")
        async with b.active():
            for outer, inner in itertools.product(ways, [lambda work: work, *ways]):
                with pytest.raises(Exception) as raised:
                    await outer(by_way_of(inner))
                assert "deadlock" in repr(raised.value)
            waiting = asyncio.ensure_future(use(a))
            await asyncio.sleep(A_WHILE)
            await asyncio.gather(hurry(b))
        await waiting

    async def hurry(model):
        async with model.active(timeout=0):
            pass

    asyncio.run(main())


@room_for_one
def test_a_generator_that_another_task_finishes_is_no_deadlock():
    a, b = load("a", "b")

    async def tokens():
        async with b.active():
            yield

    async def use_a():
        async with a.active(timeout=20):
            check(a)

    async def finish(generator):
        await asyncio.sleep(A_WHILE)
        await generator.aclose()

    async def main():
        await anext(generator := tokens())
        await asyncio.gather(use_a(), finish(generator))

    asyncio.run(main())


@room_for_one
def test_an_interrupt_ends_a_wait():
    a, b = load("a", "b")
    is_inside, may_leave = threading.Event(), threading.Event()

    def stay():
        with b.active():
            is_inside.set()
            time.sleep(A_WHILE)
            os.kill(os.getpid(), signal.SIGINT)
            may_leave.wait()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(KeyboardInterrupt):
            thread.submit(stay)
            is_inside.wait()
            serve(a)
        may_leave.set()
    serve(a)


@room_for_one
def test_leaving_on_another_thread_is_an_error_unless_a_generator_has_moved_there():
    a, b = load("a", "b")

    def stream():
        with a.active():
            yield charged("a")
            yield charged("a")

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        tokens = stream()
        assert first.submit(next, tokens).result() == ["a"]
        waiting = first.submit(serve, b)
        time.sleep(A_WHILE)
        assert not waiting.done() and second.submit(list, tokens).result() == [["a"]]
        waiting.result()

        stay = a.active()
        stay.__enter__()
        with pytest.raises(aclalloc.Error, match="another thread"):
            first.submit(stay.__exit__, None, None, None).result()
        with (stay := b.active()), pytest.raises(aclalloc.Error, match="another thread"):
            first.submit(stay.__exit__, None, None, None).result()
    assert charged("a", "b") == []
    serve(a)


@room_for_one
def test_a_dropped_generator_leaves_its_model():
    a, b = load("a", "b")

    def stream():
        with b.active():
            yield

    next(tokens := stream())
    with pytest.raises(aclalloc.OutOfMemoryError, match="deadlock"):
        serve(a)
    del tokens
    serve(a)


@room_for_one
def test_a_loop_over_a_generator_cannot_wait_for_that_generator():
    a, b = load("a", "b")

    def stream():
        with b.active():
            yield

    def wrapper():
        yield from stream()

    def loop(tokens):
        for _ in tokens():
            with pytest.raises(aclalloc.OutOfMemoryError, match="deadlock"), a.active(timeout=1):
                pass

    with ThreadPoolExecutor(1) as thread:
        list(thread.map(loop, [stream, wrapper]))


@isolated(ON_HOST)
def test_a_tag_counts_with_whichever_model_is_around_it_now():
    a, b = load("a", "b")

    def steps():
        with tag("x"):
            while True:
                yield charged("x", "a", "b")

    running = steps()
    with a.active():
        assert next(running) == ["x", "a"]
        with contextlib.ExitStack() as stack:
            stack.enter_context(b.active())
            assert next(running) == ["x", "b"]
        with aclalloc.outside_models():
            assert next(running) == ["x"]
    assert next(running) == ["x"]


@room_for_one
def test_to_thread_goes_on_under_the_same_scopes():
    a, _ = load("a", "b")
    where = lambda: charged("x", "a")  # noqa: E731

    async def main():
        with tag("x"):
            async with a.active():
                assert await asyncio.to_thread(where) == await to_thread_by_name(where) == ["x", "a"]
                assert await asyncio.gather(asyncio.to_thread(where)) == [["x", "a"]]
                assert await asyncio.get_running_loop().run_in_executor(None, aclalloc.carry(where)) == [
                    "x",
                    "a",
                ]
            assert await asyncio.wait_for(asyncio.to_thread(where), 30) == ["x"]
        assert await asyncio.to_thread(where) == []
        assert await asyncio.to_thread(dict, work=1) == {"work": 1}
        with mock.patch("asyncio.to_thread", return_value=7):
            assert await asyncio.to_thread(where) == 7

    asyncio.run(main())


@pytest.mark.parametrize("by_name", [False, True])
@room_for_one
def test_a_cancelled_tasks_thread_keeps_the_model_awake(by_name):
    a, b = load("a", "b")
    has_started, may_end = threading.Event(), threading.Event()

    def work():
        has_started.set()
        may_end.wait()
        check(a)

    async def request():
        async with a.active():
            await (to_thread_by_name if by_name else asyncio.to_thread)(work)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        running, queued = tasks = [asyncio.ensure_future(request()) for _ in range(2)]
        while not has_started.is_set():
            await asyncio.sleep(A_WHILE)
        assert running.cancel() and queued.cancel()
        await asyncio.wait(tasks)
        with pytest.raises(aclalloc.TimeoutError):
            async with b.active(A_WHILE):
                pass
        may_end.set()
        async with b.active(30):
            check(b)

    asyncio.run(main())


@room_for_one
def test_pin_and_prefetch():
    a, b = load("a", "b")
    a.pin()
    with pytest.raises(aclalloc.OutOfMemoryError, match='"b" cannot wake'):
        serve(b)
    a.unpin()
    b.prefetch()
    while b.is_asleep:
        time.sleep(0.001)
    assert a.is_asleep


@isolated(ON_HOST)
def test_bad_arguments():
    for call, kind, cause in [
        (lambda: Model(7), TypeError, "name"),
        (lambda: Model(""), aclalloc.Error, "1 to 255"),
        (lambda: Model("a", readonly=True), aclalloc.Error, "did you mean read_only"),
        (lambda: Model("a").active("1s"), TypeError, "seconds"),
        (lambda: Model("a").active(float("nan")), aclalloc.Error, "0 or more"),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    with (stay := Model("a").active(float("inf"))), pytest.raises(aclalloc.Error, match="open already"), stay:
        pass


@isolated(ON_HOST)
def test_cupys_cached_plans_do_not_outlast_a_loading():
    plans = ["one whose work area lies in the model"]
    sys.modules["cupy.fft._cache"] = types.SimpleNamespace(clear_plan_cache=plans.clear)
    with Model("a").active():
        pass
    assert plans
    load("a")
    assert not plans


def touch(when_handled, is_asleep):
    import faulthandler

    if when_handled == "before":
        faulthandler.enable()
    a, _ = load("a\n", "b")
    if when_handled == "after":
        faulthandler.enable()
    ctypes.string_at(a.weights if is_asleep else 8, 1)


@pytest.mark.parametrize(
    ("when_handled", "is_asleep"), [("never", True), ("before", True), ("after", True), ("before", False)]
)
def test_touching_a_sleeping_block_names_its_model(when_handled, is_asleep):
    code = f"import {inspect.getmodulename(__file__)} as tests; tests.touch({when_handled!r}, {is_asleep})"
    environment = os.environ | {"ACLALLOC_CONFIG": "backend=host,limit=12MiB"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=HERE, env=environment, capture_output=True, text=True
    )
    assert done.returncode == -signal.SIGSEGV
    assert ('memory of model "a\\n", which is asleep' in done.stderr) == is_asleep
    assert ("Fatal Python error" in done.stderr) == (when_handled != "never")
