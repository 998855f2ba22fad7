# make             builds the library and the command into target/release
# make run         runs the built-in pool from C, then replays the sample trace
# make test        runs the quick tests, on the host back end and on the fake CUDA driver
# make lint        runs the formatters' checks and the linters
# make bench       replays TRACES on the pool, the direct allocator, any PLUGINS and cuMemAllocAsync
# make gpu-bundle  builds what scripts/gpu-check needs on a machine with a GPU
# make wheel       builds the source archive and a manylinux wheel into build/wheel
# make headers     regenerates include/ from the Rust sources
# make install     installs into PREFIX (/usr/local), under DESTDIR if that is set; make uninstall undoes it
# make clean       removes target/ and build/
#
# docs/architecture.md and docs/guarantees.md list the slower tests.
# PROFILE=debug takes the unoptimised library, which builds faster and has more checks.

CARGO ?= cargo
PYTHON ?= python3
PROFILE ?= release
BUILD ?= build
CFLAGS ?= -O1 -g

CARGO_OUTPUT := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE)
HEADERS := $(shell find include -type f)
WARNINGS := -Wall -Wextra -Werror -pedantic

# Programs under $(BUILD) find this copy by a relative path, so the folder can move to another machine.
LIBRARY := $(BUILD)/lib/libaclalloc.so
FIND_LIBRARY := -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../lib'
LINK_LIBRARY := -L$(BUILD)/lib -laclalloc

.PHONY: all run test test-rust lint lint-rust lint-python headers clean
.DELETE_ON_ERROR:

all:
	$(CARGO) build --locked --profile $(PROFILE:debug=dev)

$(LIBRARY): all
	@mkdir -p $(@D)
	@cmp -s $(CARGO_OUTPUT)/$(@F) $@ || cp --remove-destination $(CARGO_OUTPUT)/$(@F) $@

# Most test programs use one core, so two run at once unless the caller says otherwise.
ifeq ($(MAKECMDGOALS)$(filter -j%,$(MAKEFLAGS)),test)
MAKEFLAGS += --jobs=2 --output-sync=target
endif

# A fragment adds its own checks with "test: TARGET" or "lint: TARGET".
test: run test-rust test-fake-cuda
lint: lint-rust lint-python

include tests/fake_cuda/fake_cuda.mk
ON_FAKE_CUDA := LD_LIBRARY_PATH=$(abspath $(FAKE_CUDA_DIR))

include tests/harness/harness.mk
include tests/objects/objects.mk
include tests/pool_model/pool_model.mk
include packaging/install.mk
include c_examples/examples.mk
include tests/runtimes/runtimes.mk
include tests/gpu/gpu.mk
include tests/runtimes/native/native.mk
include benches/bench.mk
include benches/onnxruntime.mk
include tests/cli/cli.mk
include tests/group/group.mk
include tests/frozen/frozen.mk
include tests/robustness/robustness.mk

run: $(EXAMPLE_DIR)/builtin_pool
	$<
	$(CARGO_OUTPUT)/aclalloc replay $(wildcard traces/*.csv.gz)

# rustdoc would warn that it cannot reach make's job server.
test-rust:
	MAKEFLAGS= $(CARGO) test --locked --features cudarc

lint-rust:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets --features cudarc -- -D warnings
	$(CARGO) clippy --locked --all-targets --no-default-features -- -D warnings

PYTHON_SOURCES := $(shell find . \( -name '.?*' -o -name target -o -name build \) -prune -o -name '*.py' -print)
PYTHON_LINTERS := $(BUILD)/python-linters/bin

ifneq ($(PYTHON_SOURCES),)
lint-python: $(PYTHON_LINTERS)/mypy
	$(PYTHON_LINTERS)/ruff format --check $(PYTHON_SOURCES)
	$(PYTHON_LINTERS)/ruff check $(PYTHON_SOURCES)
	$(PYTHON_LINTERS)/mypy --strict --cache-dir $(BUILD)/mypy-cache $(filter-out ./tests/%,$(PYTHON_SOURCES))
endif

$(PYTHON_LINTERS)/mypy:
	$(PYTHON) -m venv $(dir $(PYTHON_LINTERS))
	$(PYTHON_LINTERS)/pip install --quiet 'ruff==0.14.*' 'mypy==1.18.*'

headers:
	ACLALLOC_UPDATE_HEADERS=1 $(CARGO) test --test headers committed_headers_are_fresh

clean:
	$(CARGO) clean
	rm -rf $(BUILD)
