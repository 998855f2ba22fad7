# The Python package and the real runtimes. The first run downloads them, which takes about 8 GB.
# RUNTIMES_VENV=DIR keeps them elsewhere, and FILTER=WORD runs only the tests with WORD in their name.

RUNTIMES_VENV ?= $(BUILD)/runtimes-venv
RUNTIMES_REQUIREMENTS := tests/runtimes/requirements.txt
# The package as the wheel lays it out, so that the tests need not install it.
STAGED_PACKAGE := $(BUILD)/python/aclalloc
# The fake driver, with what PyTorch and Numba need in order to start on it.
BRIDGED_DRIVER := $(BUILD)/bridged_cuda/libcuda.so.1
# test-parity also runs this release, which takes NVIDIA's libraries from that environment.
OLD_TORCH ?= $(BUILD)/old-torch
OLD_TORCH_REQUIREMENTS := tests/parity/requirements-old-torch.txt
# Tag scopes, stacks and garbage collection depend on the interpreter, so test-pythons tries each of these.
PYTHONS ?= 3.10 3.11 3.12 3.13 3.14 3.15
PYTHONS_DIR ?= $(BUILD)/pythons
PYTHONS_REQUIREMENTS := tests/runtimes/requirements-pythons.txt
PYTEST_ENVIRONMENT := PYTHONPATH=$(abspath $(BUILD)/python) ACLALLOC_BUILD_DIR=$(abspath $(BUILD)) \
	ACLALLOC_BUILD_PROFILE=$(PROFILE)
PYTEST := -m pytest $(if $(FILTER),-k '$(FILTER)')
# Most tests start an interpreter, which takes several times as long to import a runtime without bytecode.
IN_RUNTIMES_VENV := PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abspath $(BUILD))/pycache \
	PATH=$(abspath $(RUNTIMES_VENV))/bin:$$PATH $(PYTEST_ENVIRONMENT)

.PHONY: python-package runtimes-venv old-torch test-runtimes test-parity test-parity-old test-parity-new test-pythons

python-package: $(LIBRARY)
	@rm -rf $(STAGED_PACKAGE)
	@mkdir -p $(STAGED_PACKAGE)/lib $(STAGED_PACKAGE)/bin
	@cp -pr python/aclalloc/. include $(STAGED_PACKAGE)
	@cp -p --remove-destination $(LIBRARY) $(STAGED_PACKAGE)/lib
	@cp -p --remove-destination $(CARGO_OUTPUT)/aclalloc $(STAGED_PACKAGE)/bin

runtimes-venv:
	@test -x $(RUNTIMES_VENV)/bin/pip || $(PYTHON) -m venv $(RUNTIMES_VENV)
	@cmp -s $(RUNTIMES_REQUIREMENTS) $(RUNTIMES_VENV)/requirements.txt || { \
		$(RUNTIMES_VENV)/bin/pip install --quiet --no-compile --requirement $(RUNTIMES_REQUIREMENTS) && \
		cp $(RUNTIMES_REQUIREMENTS) $(RUNTIMES_VENV)/requirements.txt; }

old-torch: runtimes-venv
	@cmp -s $(OLD_TORCH_REQUIREMENTS) $(OLD_TORCH)/requirements.txt || { rm -rf $(OLD_TORCH) && \
		$(RUNTIMES_VENV)/bin/pip install --quiet --no-compile --no-deps --target $(OLD_TORCH) \
			--requirement $(OLD_TORCH_REQUIREMENTS) && \
		cp $(OLD_TORCH_REQUIREMENTS) $(OLD_TORCH)/requirements.txt; }

$(BRIDGED_DRIVER): $(wildcard tests/runtimes/bridge/*.cpp) $(FAKE_CUDA_DIR)/driver.o
	@mkdir -p $(@D)
	$(CXX) $(FAKE_CUDA_CXXFLAGS) -shared -fPIC $(CXXFLAGS) $(LDFLAGS) -o $@ $^ -ldl \
		-Wl,-soname,libcuda.so.1,-z,nodelete,-z,defs,-Bsymbolic

test-runtimes: python-package runtimes-venv fake-cuda $(BRIDGED_DRIVER)
	$(IN_RUNTIMES_VENV) python $(PYTEST)

# Each case of tests/parity under PyTorch's own allocator and under ours. The two releases may run at once.
test-parity: test-parity-old test-parity-new
test-parity-old: old-torch
test-parity-old: TORCH_PATH := $(abspath $(OLD_TORCH)):
test-parity-old test-parity-new: python-package runtimes-venv $(BRIDGED_DRIVER)
	$(IN_RUNTIMES_VENV) PYTHONPATH=$(TORCH_PATH)$(abspath $(BUILD)/python) \
		LD_PRELOAD=$(abspath $(BRIDGED_DRIVER)) python $(PYTEST) tests/parity

$(PYTHONS_DIR)/%/requirements.txt: $(PYTHONS_REQUIREMENTS)
	test -x $(@D)/bin/python || micromamba create --quiet --yes -p $(abspath $(@D)) -c conda-forge python=$* pip
	$(@D)/bin/python -m pip install --quiet --requirement $<
	cp $< $@

ifeq ($(shell command -v micromamba),)
test-pythons:
	@echo "test-pythons was skipped: it needs micromamba, to get each version of Python"
else
test-pythons: python-package $(PYTHONS:%=$(PYTHONS_DIR)/%/requirements.txt)
	set -e; for version in $(PYTHONS); do \
		$(PYTEST_ENVIRONMENT) $(PYTHONS_DIR)/$$version/bin/python $(PYTEST) \
			tests/runtimes/test_scopes.py tests/runtimes/test_models.py tests/runtimes/test_garbage.py tests/runtimes/test_stacks.py; \
	done
endif
