# make bench [TRACES="A B"] [PLUGINS="LIB:ALLOC:FREE ..."] [OPTIONS=--json]; docs/cli.md describes it.

TRACES ?= $(wildcard traces/*.csv.gz)

.PHONY: bench bench-models bench-torch bench-pinned bench-shared bench-stack-memory bench-start-up test-instructions

bench: all
	$(CARGO_OUTPUT)/aclalloc replay --config allocator=pool --config allocator=direct --cuda-async \
		$(addprefix --plugin ,$(PLUGINS)) $(OPTIONS) $(TRACES)

# On the fake driver. With a GPU, run the two scripts themselves.
bench-torch: python-package runtimes-venv $(BRIDGED_DRIVER)
	set -e; for runtime in torch cupy; do \
		$(IN_RUNTIMES_VENV) ACLALLOC_CONFIG=backend=cuda FAKE_CUDA_DRIVER_VERSION=13020 \
			LD_PRELOAD=$(abspath $(BRIDGED_DRIVER)) python benches/$${runtime}_allocation.py; \
	done

bench-pinned: python-package runtimes-venv $(BRIDGED_DRIVER)
	$(IN_RUNTIMES_VENV) ACLALLOC_CONFIG=backend=cuda FAKE_CUDA_DRIVER_VERSION=13020 FAKE_CUDA_PROGRESS=on_wait \
		FAKE_CUDA_DIRTY=off LD_PRELOAD=$(abspath $(BRIDGED_DRIVER)) python benches/pinned_sizes.py

bench-stack-memory: python-package
	PYTHONPATH=$(BUILD)/python $(PYTHON) benches/stack_memory.py

bench-shared: python-package runtimes-venv
	$(IN_RUNTIMES_VENV) ACLALLOC_CONFIG=backend=host python benches/shared_weights.py

bench-models: python-package fake-cuda
	PYTHONPATH=$(BUILD)/python ACLALLOC_CONFIG=backend=host $(PYTHON) benches/models.py
	PYTHONPATH=$(BUILD)/python ACLALLOC_CONFIG=backend=cuda $(ON_FAKE_CUDA) $(PYTHON) benches/models.py --gpu

bench-start-up: python-package
	$(PYTHON) benches/start_up.py $(STAGED_PACKAGE)/bin/aclalloc $(OPTIONS)

# The bounds are for the release profile. They hold for a process with a tag, or in a group, too.
test-instructions: $(BUILD)/benches/instructions fake-cuda
	ACLALLOC_CONFIG=backend=cuda $(ON_FAKE_CUDA) scripts/count-instructions $< traces/bert-base-inference.csv.gz
	ACLALLOC_CONFIG=backend=cuda,budget=50% $(ON_FAKE_CUDA) scripts/count-instructions $< traces/bert-base-inference.csv.gz
	ACLALLOC_CONFIG=backend=cuda,group=$(abspath $(BUILD))/benches/group $(ON_FAKE_CUDA) scripts/count-instructions $< traces/bert-base-inference.csv.gz

$(BUILD)/benches/instructions: benches/instructions.c c_examples/check.h $(HEADERS) | $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -std=c99 $(CFLAGS) $(WARNINGS) -Iinclude -o $@ $< $(LDFLAGS) $(LINK_LIBRARY) $(FIND_LIBRARY)
