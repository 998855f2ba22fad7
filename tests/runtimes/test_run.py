"""How `aclalloc run` reaches each Python. A stand-in for RMM plays the runtime, since it starts at once."""

import os
import shutil
import subprocess
import sys

import pytest
from processes import BUILD, ON_FAKE, run
from under_run import COMMAND, NOTE, python, under_run

import aclalloc

STAND_IN = """
import types
__version__, resources = "26.10", {}
mr = types.SimpleNamespace(
    set_per_device_resource=resources.__setitem__, CallbackMemoryResource=lambda allocate, free: allocate
)
def allocate(size):
    return resources[0](size, types.SimpleNamespace(__cuda_stream__=lambda: (0, 0)))
"""
WORKER = """
import rmm
rmm.allocate(1000)
import aclalloc
print(aclalloc.stat("live_bytes"), aclalloc.__file__)
"""
ON_THE_POOL = f"1000 {aclalloc.__file__}\n"


@pytest.fixture
def env(tmp_path):
    (tmp_path / "rmm.py").write_text(STAND_IN)
    (tmp_path / "worker.py").write_text(WORKER)
    return ON_FAKE | {"PYTHONPATH": os.pathsep.join([str(BUILD / "python"), str(tmp_path)])}


@pytest.fixture(scope="module")
def python_without_the_package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


def test_a_python_without_a_runtime_is_left_as_it_is(env):
    code = "import sys; print(sys.path, sorted(set(sys.modules) - {'atexit'}), sys.argv, sys.flags)"
    done = python(code, env=env)
    assert done.stdout == run(sys.executable, "-c", code, env=env).stdout
    assert done.stderr.count(NOTE) == 1 and "no Python imported a runtime" in done.stderr


def test_looking_for_a_runtime_installs_nothing_and_loading_it_by_hand_does(env):
    code = """
        import importlib, importlib.util, sys
        spec = importlib.util.find_spec("rmm")
        assert importlib.util.find_spec("torch").origin and not importlib.util.find_spec("tensorrt_rtx")
        assert "allocate" in spec.loader.get_source("rmm") and not {"rmm", "aclalloc"} & sys.modules.keys()
        spec.loader.exec_module(importlib.util.module_from_spec(spec))

        spec = importlib.util.find_spec("rmm")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        rmm = sys.modules["rmm"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(rmm)
        assert "aclalloc" not in sys.modules
        assert rmm.allocate(1000) and type(rmm.__loader__).__name__ == "SourceFileLoader"
        assert not {"torch", "cupy", "numba", "onnxruntime"} & sys.modules.keys()
    """
    assert python(code, env=env).stderr == ""


def test_a_runtime_whose_first_import_fails_is_served_at_the_second(env, tmp_path):
    (tmp_path / "rmm.py").write_text("import sys; sys.is_ready\n" + STAND_IN)
    code = """
        import sys
        try:
            import rmm
        except AttributeError:
            sys.is_ready = True
        import worker
    """
    assert python(code, env=env).stdout == ON_THE_POOL


CHILDREN = {
    "subprocess": "subprocess.run([sys.executable, '-m', 'worker'], check=True)",
    "shell": "os.system(f'cd / && {sys.executable} -m worker')",
    "exec": "os.execv(sys.executable, [sys.executable, '-m', 'worker'])",
    "nested": f"subprocess.run([{str(COMMAND)!r}, 'run', sys.executable, '-m', 'worker'], check=True)",
} | {
    method: f"child = multiprocessing.get_context({method!r}).Process(target=exec, args=['import worker'])\n"
    "child.start(); child.join()"
    for method in ("fork", "spawn", "forkserver")
}


@pytest.mark.parametrize("way", CHILDREN)
def test_a_child_is_on_the_pool_and_its_use_counts(env, way):
    done = python(f"import multiprocessing, os, subprocess, sys\n{CHILDREN[way]}", env=env)
    assert (done.stdout, done.stderr) == (ON_THE_POOL, "")


def test_python_m_aclalloc_is_the_command(env):
    done = python("import worker; exit(7)", aclalloc=(sys.executable, "-m", "aclalloc"), env=env, status=7)
    assert (done.stdout, done.stderr) == (ON_THE_POOL, "")


@pytest.mark.parametrize("ending, status", [("pass", 0), ("os._exit(5)", 5), ("os.kill(os.getpid(), 9)", -9)])
def test_the_note_is_right_however_the_program_ends(env, ending, status):
    assert python(f"import os, worker; {ending}", env=env, status=status).stderr == ""
    unused = python(f"import os, rmm; {ending}", env=env, status=status).stderr
    assert unused.count(NOTE) == 1 and "imported rmm, but" in unused


def test_the_note_follows_the_output_and_precedes_the_exit(env, tmp_path):
    code = """
        import atexit, os, subprocess, sys
        subprocess.run([sys.executable, "-c", "pass"])
        if os.fork() == 0:
            sys.exit()
        os.wait()
        try:
            os.wait()
        except ChildProcessError:
            atexit.register(print, "no other child")
    """
    with open(tmp_path / "log", "w") as log:
        python(code, env=env, stdout=log, stderr=subprocess.STDOUT)
    output, note = (tmp_path / "log").read_text().splitlines()
    assert output == "no other child" and NOTE in note


def test_the_users_sitecustomize_runs_once_and_may_import_a_runtime(env, tmp_path):
    own = tmp_path / "sitecustomize.py"
    own.write_text("import worker; word = 'mine'")
    done = python("import sitecustomize as own; print(own.word, own.__file__)", env=env)
    assert (done.stdout, done.stderr) == (f"{ON_THE_POOL}mine {own}\n", "")

    own.write_text("import no_such_module")
    done = python("import worker", env=env)
    assert done.stdout == ON_THE_POOL and "no_such_module" in done.stderr
    assert done.stderr == run(sys.executable, "-c", "pass", env=env).stderr


def test_a_runtime_that_a_pth_file_has_imported_is_served(env, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "early.pth").write_text("import rmm\n")
    assert under_run(tmp_path / "venv/bin/python", "-m", "worker", env=env).stdout == ON_THE_POOL


def test_a_python_without_the_package_borrows_the_commands(env, tmp_path, python_without_the_package):
    (tmp_path / "aclalloc").mkdir()  # As beside a checkout.
    done = under_run(python_without_the_package, "-m", "worker", env=env | {"PYTHONPATH": str(tmp_path)})
    assert (done.stdout, done.stderr) == (ON_THE_POOL, "")


def test_a_command_without_a_package_needs_the_pythons_own(env, tmp_path, python_without_the_package):
    alone, env = [shutil.copy(COMMAND, tmp_path / "alone")], env | {"XDG_CACHE_HOME": str(tmp_path)}
    assert python("import worker", aclalloc=alone, env=env).stdout == ON_THE_POOL

    env["PYTHONPATH"] = str(tmp_path)
    done = under_run(python_without_the_package, "-c", "import rmm; print('on')", aclalloc=alone, env=env)
    assert done.stdout == "on\n" and f"{python_without_the_package} has no aclalloc package" in done.stderr


def test_the_program_goes_on_without_an_adapter_that_fails(env, tmp_path):
    code = "import rmm; print(rmm.resources)"
    done = python(code, env=env | {"ACLALLOC_CONFIG": "backend=host"})
    assert done.stdout == "{}\n" and "warning" not in done.stderr

    (tmp_path / "rmm.py").write_text(STAND_IN.replace("26.10", "24.02.1"))
    done = python(code, env=env | {"PYTHONWARNINGS": "error"})
    warning, note = done.stderr.splitlines()
    assert done.stdout == "{}\n" and NOTE in note
    assert "rmm keeps its own allocator: aclalloc needs rmm 25.12 or later" in warning


def test_a_program_may_install_the_adapter_itself(env):
    code = """
        import aclalloc
        aclalloc.rmm.install(devices=[1])
        import rmm
        print(list(rmm.resources))
    """
    assert python(code, env=env).stdout == "[1]\n"


def test_the_settings_reach_a_child(env):
    child = "import aclalloc, rmm; rmm.allocate(1000); print(aclalloc.stats(tag='chat')); rmm.allocate(25)"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    done = python(code, config="tag=chat,budget=1KiB", env=env)
    assert "'live_bytes': 1000" in done.stdout and "MemoryError" in done.stderr
    assert "the budget is 1024 bytes" in done.stderr


@pytest.mark.parametrize(
    "variables, is_on_gpu",
    [
        ({}, True),
        ({"CUDA_VISIBLE_DEVICES": "1,0"}, True),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, True),
        ({"CUDA_VISIBLE_DEVICES": "", "ACLALLOC_CONFIG": "backend=host, Backend : CUDA"}, True),
        ({"CUDA_VISIBLE_DEVICES": ""}, False),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, False),
        ({"ACLALLOC_CONFIG": "backend=host"}, False),
        ({"FAKE_CUDA_DEVICES": "0"}, False),
        ({"FAKE_CUDA_INIT_RESULT": "34"}, False),
    ],
)
def test_looking_for_a_gpu_does_not_start_cuda(variables, is_on_gpu):
    if os.path.exists("/dev/nvidiactl") and any(name.startswith("FAKE") for name in variables):
        pytest.skip("this machine's real GPU would be found")
    code = """
        import aclalloc, fake_driver
        from aclalloc._run import gpus
        print(gpus.are_in_use())
        if gpus.are_set_aside():
            aclalloc.malloc(1000, aclalloc.CPU)
        assert not fake_driver.is_started()
    """
    env = ON_FAKE | {"ACLALLOC_CONFIG": "", "CUDA_VISIBLE_DEVICES": "0"} | variables
    assert python(code, env=env).stdout == f"{is_on_gpu}\n"


def test_a_back_end_that_the_program_sets_before_its_import_counts():
    code = """
        import aclalloc
        from aclalloc._run import gpus
        aclalloc.configure(backend="host")
        print(gpus.are_in_use())
    """
    assert (
        python(code, env=ON_FAKE | {"ACLALLOC_CONFIG": "", "CUDA_VISIBLE_DEVICES": "0"}).stdout == "False\n"
    )
