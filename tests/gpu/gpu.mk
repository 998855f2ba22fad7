# What scripts/gpu-check runs on a machine with a GPU. docs/gpu-check.md describes it.

GPU_SOURCE := tests/gpu
GPU_DIR := $(BUILD)/gpu
GPU_PROGRAMS := $(GPU_DIR)/kernels $(GPU_DIR)/measure
GPU_BUNDLE := $(BUILD)/gpu-bundle
GPU_BUNDLE_MOST_MIB := 64
# Copied to the same path in the bundle. Another fragment may add to the list.
GPU_BUNDLE_SOURCES += scripts/gpu-check docs/gpu-check.md include tests/harness/kernels/kernels.ptx \
	$(wildcard traces/*.csv.gz python $(GPU_SOURCE)/*.py)

gpu_objects = $(patsubst $(GPU_SOURCE)/%,$(GPU_DIR)/objects/%.o,$(sort $(wildcard $(GPU_SOURCE)/$(1)/*.c)))

.PHONY: gpu-bundle test-gpu-check

gpu-bundle: $(LIBRARY) $(GPU_PROGRAMS) harness examples
	rm -rf $(GPU_BUNDLE)
	mkdir -p $(addprefix $(GPU_BUNDLE)/,bin lib examples)
	install -s $(LIBRARY) $(GPU_BUNDLE)/lib
	install -s $(CARGO_OUTPUT)/aclalloc $(HARNESS_PROGRAMS) $(GPU_PROGRAMS) $(GPU_BUNDLE)/bin
	install -s $(EXAMPLES) $(GPU_BUNDLE)/examples
	tar -c --exclude=__pycache__ $(GPU_BUNDLE_SOURCES) | tar -x -C $(GPU_BUNDLE)
	echo $(PROFILE) > $(GPU_BUNDLE)/profile
	@size=$$(du -sm --apparent-size $(GPU_BUNDLE) | cut -f1); \
		echo "$(GPU_BUNDLE) holds $$size MiB, and may hold $(GPU_BUNDLE_MOST_MIB)"; \
		test $$size -lt $(GPU_BUNDLE_MOST_MIB)

test-gpu-check: gpu-bundle fake-cuda
	$(GPU_SOURCE)/test-gpu-check $(GPU_BUNDLE) $(FAKE_CUDA_DIR)

$(GPU_DIR)/kernels: $(call gpu_objects,cases)
$(GPU_DIR)/measure: $(call gpu_objects,measure)
$(GPU_PROGRAMS): $(call gpu_objects,support) $(HARNESS_SUPPORT) | $(LIBRARY)
	$(CXX) -pthread $(LDFLAGS) -o $@ $^ $(LINK_LIBRARY) $(FIND_LIBRARY) -ldl

$(GPU_DIR)/objects/%.c.o: $(GPU_SOURCE)/%.c
	@mkdir -p $(@D)
	$(CC) -std=c99 $(HARNESS_FLAGS) -I$(GPU_SOURCE)/support $(CFLAGS) -c -o $@ $<

-include $(wildcard $(GPU_DIR)/objects/*/*.d)
