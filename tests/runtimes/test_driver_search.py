"""Which `libcuda` the library loads."""

import os

from processes import ON_FAKE, MiB, run, run_function

import aclalloc


def allocate_on_a_gpu():
    assert aclalloc.malloc(MiB, 0)


def test_the_toolkits_stub_does_not_hide_the_driver(tmp_path):
    (tmp_path / "stub.c").write_text("int cuInit(unsigned flags) { return 34; }\n")
    run(
        "cc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        tmp_path / "stub.c",
        "-o",
        tmp_path / "libcuda.so",
    )
    stub_first = os.pathsep.join([str(tmp_path), ON_FAKE["LD_LIBRARY_PATH"]])
    run_function(allocate_on_a_gpu, env={"ACLALLOC_CONFIG": "backend=auto", "LD_LIBRARY_PATH": stub_first})
