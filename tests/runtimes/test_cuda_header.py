"""The back end and the fake declare the driver's functions by hand. Here NVIDIA's cuda.h judges them.

The declarations are read from their source, so one that is added there is checked too.
"""

import importlib.util
import re
from pathlib import Path

import pytest
from processes import ROOT, run

SOURCE = (ROOT / "src/device/cuda/driver.rs").read_text()
DEVICE_SOURCES = "".join(path.read_text() for path in (ROOT / "src/device").glob("*.rs"))

C_TYPES = {
    "c_void": "void",
    "c_char": "char",
    "u8": "unsigned char",
    "c_int": "int",
    "c_uint": "unsigned",
    "u64": "unsigned long long",
    "usize": "size_t",
    "f32": "float",
    "IpcHandle": "Bytes<{}>".format(re.search(r"type LegacyHandle = \[u8; (\d+)\]", DEVICE_SOURCES)[1]),
}

# Prints a parameter as its class and size, and after ">" what it points to, if that is known.
# The macro makes the header declare each version of a function under the name of its symbol.
PRELUDE = r"""
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cstddef>
#include <cstdio>
#include <string>
#include <type_traits>

template <class T, class = void> constexpr bool hasSize = false;
template <class T> constexpr bool hasSize<T, std::void_t<decltype(sizeof(T))>> = true;

template <int size> struct Bytes { unsigned char all[size]; };

template <class T> std::string shape() {
    const char *kind = std::is_floating_point_v<T> ? "float" : std::is_class_v<T> ? "struct" : "word";
    return kind + std::to_string(sizeof(T));
}

template <class T> std::string parameter() {
    using Target = std::remove_pointer_t<T>;
    if constexpr (!std::is_pointer_v<T>) return shape<T>();
    else if constexpr (std::is_function_v<Target>) return std::is_same_v<Target, void(void *)> ? "fn" : "?";
    else if constexpr (hasSize<Target>) return shape<T>() + ">" + shape<Target>();
    else return shape<T>();
}

template <class... Parameters> std::string signature(CUresult (*)(Parameters...)) {
    return (std::string() + ... + (parameter<Parameters>() + " "));
}
"""


@pytest.fixture
def ask_header(tmp_path):
    """Runs C++ statements that each print one line, and returns the lines."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    headers = sorted(header for folder in folders for header in Path(folder).glob("*/include/cuda.h"))
    assert headers, "none of NVIDIA's packages has cuda.h"

    def ask(statements, header=headers[-1]):
        source = tmp_path / "ask.cpp"
        source.write_text(
            PRELUDE.replace("cuda.h", header.name) + "int main() {\n" + "\n".join(statements) + "\n}\n"
        )
        run("c++", "-std=c++17", "-isystem", header.parent, source, "-o", tmp_path / "ask")
        return run(tmp_path / "ask").stdout.splitlines()

    return ask


def c_type(rust):
    if alias := re.search(rf"^type {re.escape(rust)} = (\w+);", SOURCE, re.M):
        return c_type(alias[1])
    if pointer := re.fullmatch(r"(?:&mut |&|\*mut |\*const )(.+)", rust):
        return c_type(pointer[1]) + " *"
    # The types from cudarc have the names that they have in C.
    return rust if rust.startswith(("CU", "Bytes<")) else C_TYPES[rust]


def test_each_function_has_the_signature_in_cuda_h(ask_header):
    table = re.search(r"^driver_functions! \{(.*?)^\}", SOURCE, re.M | re.S)[1]
    table = re.sub(r"\[u8; (\d+)\]", r"Bytes<\1>", table)
    functions = re.findall(r"(cu\w+)\((.*?)\);", table, re.S)
    assert len(functions) == table.count(";") > 50
    types = []
    for name, arguments in functions:
        parameters = (c_type(each.split(": ")[1].strip()) for each in arguments.split(",") if each.strip())
        types += [f"CUresult (*)({', '.join(parameters)})", f"decltype(&{name})"]
    lines = ask_header(f"std::puts(signature(({kind})nullptr).c_str());" for kind in types)
    for (name, _), ours, theirs in zip(functions, lines[::2], lines[1::2], strict=True):
        assert len(ours.split()) == len(theirs.split()), name
        for our, their in zip(ours.split(), theirs.split(), strict=True):
            # One side may leave open what a pointer points to: `void *` there, or NULL here.
            is_open = "word8" in (our, their) and our.split(">")[0] == their.split(">")[0]
            assert our == their or is_open, f"{name} takes {theirs}, not {ours}"


def test_the_default_streams_have_the_handles_in_cuda_h(ask_header):
    names = ("LEGACY", "PER_THREAD")
    ours = [re.search(rf"{name}: Self = Self\((\d+)", DEVICE_SOURCES)[1] for name in names]
    assert ours == ask_header(f'std::printf("%zu\\n", (size_t)CU_STREAM_{name});' for name in names)


def test_the_fakes_header_agrees_with_cuda_h(ask_header):
    header = ROOT / "tests/fake_cuda/cuda_api.h"
    text = header.read_text()
    functions = re.findall(r"^CUresult (cu\w+)\(", text, re.M)
    numbers = re.findall(r"(CU\w+) = ", text)
    numbers += [f"sizeof({name})" for name in re.findall(r"^} (CU\w+);", text, re.M)]
    assert len(functions) > 100 < len(numbers)
    statements = [f'std::printf("{name} %lld\\n", (long long){name});' for name in numbers]
    statements += [
        f'std::puts(("{name} " + signature((decltype(&{name}))nullptr)).c_str());' for name in functions
    ]
    for ours, theirs in zip(ask_header(statements, header), ask_header(statements), strict=True):
        # The fake leaves a structure that it never reads incomplete.
        is_open = ours.startswith("cuCtxCreate_v4") and ours == re.sub(r">struct\d+", "", theirs)
        assert ours == theirs or is_open
