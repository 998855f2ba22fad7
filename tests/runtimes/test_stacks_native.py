"""Native stacks, of a C++ library on a thread that Python does not know."""

import _ctypes
import ctypes
import os
import re
import signal

import native_programs
import pytest
from processes import BUILD, HERE, run, run_function
from test_stacks import STACKS, stacks

import aclalloc

SOURCE = HERE / "native/plugin.cpp"


def print_stack_and_error(path, then):
    aclalloc.library_path()
    libc, plugin, thread = ctypes.CDLL(None), ctypes.CDLL(path), ctypes.c_ulong()
    assert libc.pthread_create(ctypes.byref(thread), None, plugin.start, None) == 0
    libc.pthread_join(thread, None)
    if then == "unload":
        _ctypes.dlclose(plugin._handle)
    elif then == "delete":
        os.remove(path)
    (stack,) = stacks().values()
    assert not any("libaclalloc" in file or name.startswith("aclalloc") for name, file, _ in stack)
    with pytest.raises(aclalloc.OutOfMemoryError) as error:
        aclalloc.malloc(1 << 45, aclalloc.CPU)
    print(error.value)


def fork_beside_new_stacks(path):
    aclalloc.free(aclalloc.malloc(1, aclalloc.CPU), aclalloc.CPU)
    libc, plugin, thread = ctypes.CDLL(None), ctypes.CDLL(path), ctypes.c_ulong()
    goes_on = ctypes.c_bool(True)
    assert libc.pthread_create(ctypes.byref(thread), None, plugin.wander, ctypes.byref(goes_on)) == 0
    for _ in range(100):
        if os.fork() == 0:
            signal.alarm(20)
            ctypes.CDLL("libresolv.so.2")
            os._exit(0)
        assert os.wait()[1] == 0
    goes_on.value = False
    libc.pthread_join(thread, None)


def link(compiled, folder, *options):
    plugin = folder / "libplugin.so"
    run("c++", "-shared", *options, compiled, f"-L{BUILD / 'lib'}", "-laclalloc", "-o", plugin)
    return plugin


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    output = tmp_path_factory.mktemp("plugin") / "plugin.o"
    options = [*native_programs.OPTIONS, *native_programs.INCLUDES, "-O2", "-fPIC", "-fno-gnu-unique"]
    run(*native_programs.COMPILERS[".cpp"], *options, "-fvisibility=hidden", "-c", SOURCE, "-o", output)
    return output


@pytest.mark.parametrize(
    ("options", "then", "site"),
    [
        ([], "stay", "LINE"),
        ([], "unload", "LINE"),
        (["-Wl,--strip-debug"], "stay", "model::load in LIBRARY"),
        (["-s"], "stay", "0x[0-9a-f]{4} in LIBRARY"),
        ([], "delete", "0x[0-9a-f]{4} in LIBRARY"),
    ],
)
def test_the_site_says_as_much_as_the_binary_knows(compiled, tmp_path, options, then, site):
    plugin = link(compiled, tmp_path, *options)
    line = next(at for at, text in enumerate(SOURCE.read_text().splitlines(), 1) if "// the site" in text)
    site = site.replace("LINE", re.escape(f"{SOURCE}:{line} in model::load")).replace(
        "LIBRARY", re.escape(str(plugin))
    )
    printed = run_function(print_stack_and_error, str(plugin), then, env=STACKS).stdout
    assert re.search(f"Largest sites: {site} holds 1.0 MiB", printed), printed


def test_a_child_can_load_libraries_although_another_thread_was_taking_stacks(compiled, tmp_path):
    run_function(fork_beside_new_stacks, str(link(compiled, tmp_path)), env=STACKS)
