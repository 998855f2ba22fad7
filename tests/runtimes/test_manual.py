"""Each code block of the manual is run as it stands, or is quoted from an example that CI runs.

A block gets the names that it takes for granted from its language's prelude in manual/. It passes if it ends
with status 0 and the library has logged no failed call.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import native_programs
import pytest
from manual_blocks import BLOCKS, INDENTED, blocks_of
from processes import BUILD, HERE, NO_GPU, ON_BRIDGE, ROOT, run

PRELUDES = HERE / "manual"
LOGGED = "[aclalloc"
NOT_CODE = {"text", "csv"}
# A block is named by its page and by words that only it has there.
NOT_RUN_HERE = {
    ("README.md", "make test"): ".ci/run runs `make test` itself, and that includes `make run`",
    ("docs/adapters.md", "cuda_provider("): "it needs onnxruntime-gpu and a GPU",
    ("docs/adapters.md", "setGpuAllocator"): "a TensorRT runtime starts only on a GPU",
    ("docs/cli.md", "gdb "): "it is a debugger's interactive session",
    ("docs/gpu-check.md", "ssh "): "it needs a second machine, with a GPU",
    ("docs/insight.md", "compute-sanitizer "): "it needs a GPU",
    ("docs/pytorch.md", "vllm serve"): "it needs vLLM and a GPU",
}


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.language not in NOT_CODE], ids=str)
def test_the_block_runs(block, request, tmp_path):
    for (page, words), reason in NOT_RUN_HERE.items():
        if block.page == page and words in block.code:
            pytest.skip(reason)
    assert block.language != INDENTED, "put the block in a fence that names its language"
    if block.is_excerpt():
        return
    if block.language == "rust":
        assert f'include_str!("../{block.page}")' in (ROOT / "src/lib.rs").read_text(), "it is no doctest"
        return
    runner = {"sh": "shell", "python": "python", "c": "c_program"}.get(block.language)
    assert runner, f"no example has this block, and nothing runs {block.language!r}"
    request.getfixturevalue(runner)(block, tmp_path)


@pytest.mark.parametrize(("page", "words"), NOT_RUN_HERE)
def test_each_exception_names_one_block(page, words):
    assert sum(block.page == page and words in block.code for block in BLOCKS) == 1


@pytest.mark.parametrize(
    "text",
    [
        "A command:\n\n    aclalloc info\n",
        "```\naclalloc info\n```",
        "~~~sh\naclalloc no-such-command\ntrue\n~~~",
        "```sh\nfalse &\n```",
        "```python\naclalloc.no_such_function()\n```",
        "```c\naclallocFree(&size, stream);\n```",
        "```rust\nfn main() { unreachable!() }\n```",
        "```rust,no_run\nfn main() { unreachable!() }\n```",
    ],
)
def test_a_wrong_or_unchecked_block_fails(text, request, tmp_path):
    (block,) = blocks_of("docs/new.md", text)
    with pytest.raises(AssertionError):
        test_the_block_runs(block, request, tmp_path)


@pytest.fixture(scope="module")
def python():
    """On the fake driver. Each block gets a fork of one process, which has imported PyTorch."""
    command, environment = [sys.executable, PRELUDES / "forks.py"], os.environ | ON_BRIDGE
    environment["PYTHONPATH"] = f"{BUILD / 'python'}:{HERE}"
    # A thread pool would not survive the forks, and addr2line takes seconds over PyTorch's libraries.
    environment |= {"OMP_NUM_THREADS": "1", "TORCH_SYMBOLIZE_MODE": "dladdr"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as forks:

        def run_block(block, folder):
            print(
                json.dumps([str(folder), block.page, block.heading, block.code]), file=forks.stdin, flush=True
            )
            status, output = json.loads(forks.stdout.readline())
            assert status == 0 and LOGGED not in output, output

        yield run_block


@pytest.fixture(scope="module")
def c_program():
    """On the fake driver. Includes and functions go before the prelude's `main`, and statements into it."""
    cuda_includes = native_programs.rmm()[0]
    outside_main = re.compile(r"#include|static |(?!for |if |while )[\w *]+\(.*\) \{")

    def run_block(block, folder):
        outside = [paragraph for paragraph in block.paragraphs() if outside_main.match(paragraph)]
        inside = [paragraph for paragraph in block.paragraphs() if paragraph not in outside]
        (folder / "outside.inc").write_text("\n".join(outside) + "\n")
        (folder / "inside.inc").write_text("\n".join(inside) + "\n")
        source, driver = PRELUDES / "prelude.c", ON_BRIDGE["LD_PRELOAD"]
        program = native_programs.build("manual", [source], [folder, *cuda_includes], [driver])
        errors = run(program, env=ON_BRIDGE, cwd=folder, timeout=60).stderr
        assert errors == ""

    return run_block


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """On the host back end, in a copy of a folder that looks like a built checkout with a user's files."""
    output = Path(ROOT, os.environ.get("CARGO_TARGET_DIR", "target"))
    environment = NO_GPU | {
        "CHECKOUT": str(ROOT),
        "BUILT": str(output / os.environ.get("ACLALLOC_BUILD_PROFILE", "release")),
        "PATH": f"{BUILD / 'python/aclalloc/bin'}:{os.environ['PATH']}",
    }
    files = tmp_path_factory.mktemp("checkout")
    (files / "mine.c").write_text(
        next(block.code for block in BLOCKS if "aclallocPluginRegister" in block.code)
    )
    run("bash", "-e", PRELUDES / "files.sh", env=environment, cwd=files)

    def run_block(block, folder):
        shutil.copytree(files, folder, symlinks=True, dirs_exist_ok=True)
        script = f"{(PRELUDES / 'prelude.sh').read_text()}\n{block.code}\nwait_for_each_job"
        done = run("bash", "-ec", script, env=environment | {"HOME": str(folder)}, cwd=folder, timeout=120)
        assert LOGGED not in done.stderr and "nothing used the pool" not in done.stderr, done.stderr

    return run_block
