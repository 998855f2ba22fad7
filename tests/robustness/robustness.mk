# The long tests, which docs/guarantees.md describes. They are written like the harness's.

ROBUSTNESS_SOURCE := tests/robustness
ROBUSTNESS_DIR := $(BUILD)/robustness
ROBUSTNESS := $(ROBUSTNESS_DIR)/long
SOAK_OPERATIONS ?= 100000000
SOAK_BACKEND ?= host
SERVING_REQUESTS ?= 100000

.PHONY: test-soak test-sweep soak soak-models

test: test-soak

test-soak: $(ROBUSTNESS) fake-cuda
	$< host soak/
	$(ON_FAKE_CUDA) $< fake soak/
	$(ON_FAKE_CUDA) $< fake serving/

test-sweep: $(ROBUSTNESS) fake-cuda
	$(ON_FAKE_CUDA) $< fake $(or $(FILTER),sweep/)

soak: $(ROBUSTNESS)
	SOAK_OPERATIONS=$(SOAK_OPERATIONS) $< $(SOAK_BACKEND) --only soak/no_byte_is_wrong_and_nothing_keeps_growing

soak-models: $(ROBUSTNESS) fake-cuda
	SERVING_REQUESTS=$(SERVING_REQUESTS) $(ON_FAKE_CUDA) $< fake --only serving/no_byte_is_wrong_no_request_starves_and_nothing_grows

$(ROBUSTNESS): $(ROBUSTNESS_DIR)/sweep.o
$(ROBUSTNESS) $(ROBUSTNESS_DIR)/threads: $(ROBUSTNESS_DIR)/serving.o
$(ROBUSTNESS_DIR)/threads: $(HARNESS_DIR)/linked-objects/cases/conformance_threads.c.o
$(ROBUSTNESS) $(ROBUSTNESS_DIR)/threads: $(ROBUSTNESS_DIR)/soak.o $(HARNESS_SUPPORT) | $(LIBRARY)
	$(CXX) -pthread $(LDFLAGS) -o $@ $^ $(LINK_LIBRARY) $(FIND_LIBRARY) -ldl

$(ROBUSTNESS_DIR)/%.o: $(ROBUSTNESS_SOURCE)/%.c
	@mkdir -p $(@D)
	$(CC) -std=c99 $(HARNESS_FLAGS) $(CFLAGS) -c -o $@ $<

# FILTER is a regular expression here.
.PHONY: test-asan test-tsan test-valgrind
test-asan test-tsan test-valgrind: fake-cuda
	BUILD=$(BUILD) $(ROBUSTNESS_SOURCE)/run-under $(@:test-%=%) '$(FILTER)'

.PHONY: test-threads-asan test-threads-tsan
test-threads-asan test-threads-tsan: fake-cuda
	SOAK_OPERATIONS=20000 BUILD=$(BUILD) $(ROBUSTNESS_SOURCE)/run-under --threads $(@:test-threads-%=%)

# It needs `cargo install cargo-mutants`.
.PHONY: mutants
mutants: harness fake-cuda
	$(PYTHON) $(ROBUSTNESS_SOURCE)/mutants.py $(BUILD) '$(FILTER)'

-include $(wildcard $(ROBUSTNESS_DIR)/*.d)
