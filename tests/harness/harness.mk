# The C harness, which README.md describes. FILTER=WORD runs only the tests with WORD in their name.

HARNESS_SOURCE := tests/harness
HARNESS_DIR := $(BUILD)/harness
HARNESS_PROGRAMS := $(HARNESS_DIR)/linked $(HARNESS_DIR)/dlopen
HARNESS_SOURCES := $(sort $(wildcard $(addprefix $(HARNESS_SOURCE)/,*/*.c */*.cpp)))
HARNESS_FLAGS := $(WARNINGS) -pthread -fexceptions -D_GNU_SOURCE -MMD -MP \
	-Iinclude -I$(HARNESS_SOURCE)/support -I$(HARNESS_SOURCE)/kernels -I$(FAKE_CUDA_SOURCE) -I$(HARNESS_DIR)

harness_objects = $(HARNESS_SOURCES:$(HARNESS_SOURCE)/%=$(HARNESS_DIR)/$(1)-objects/%.o)
# For the other programs that are written like harness tests.
HARNESS_SUPPORT := $(filter-out $(HARNESS_DIR)/linked-objects/cases/%,$(call harness_objects,linked))

.PHONY: harness test-harness test-harness-host test-harness-fake

harness: $(HARNESS_PROGRAMS)

test: test-harness
test-harness: test-harness-host test-harness-fake

test-harness-host: harness
	$(HARNESS_DIR)/linked host $(FILTER)
	$(HARNESS_DIR)/dlopen host $(FILTER)

test-harness-fake: harness fake-cuda
	$(ON_FAKE_CUDA) $(HARNESS_DIR)/linked fake $(FILTER)
	$(ON_FAKE_CUDA) $(HARNESS_DIR)/dlopen fake $(FILTER)

$(HARNESS_DIR)/linked: $(call harness_objects,linked) | $(LIBRARY)
	$(CXX) -pthread $(LDFLAGS) -o $@ $^ $(LINK_LIBRARY) $(FIND_LIBRARY) -ldl

$(HARNESS_DIR)/dlopen: $(call harness_objects,dlopen) | $(LIBRARY)
	$(CXX) -pthread $(LDFLAGS) -o $@ $^ $(FIND_LIBRARY) -ldl

# Turns each function that the headers declare into a pointer of its type, for dlsym to fill in.
$(HARNESS_DIR)/dlopen_functions.h: $(HEADERS)
	@mkdir -p $(@D)
	$(CC) -E -P -Iinclude -include acl/acl.h include/aclalloc.h | grep -oE '\bacl[A-Za-z0-9]+\(' | \
		sed -E 's/(.*)\(/LOOKED_UP(\1)\n#define \1 lookedUp_\1/' > $@
	@test -s $@

# The PTX text as an array's initialiser. It is longer than C99 allows a string literal to be.
$(HARNESS_DIR)/kernels_ptx.h: $(HARNESS_SOURCE)/kernels/kernels.ptx
	@mkdir -p $(@D)
	od -An -v -tu1 $< | sed -E 's/[0-9]+/&,/g' > $@

$(foreach program,linked dlopen,$(HARNESS_DIR)/$(program)-objects/kernels/kernels.c.o): $(HARNESS_DIR)/kernels_ptx.h

define harness_compile_rules
$(HARNESS_DIR)/$(1)-objects/%.c.o: $(HARNESS_SOURCE)/%.c | $(HARNESS_DIR)/dlopen_functions.h
	@mkdir -p $$(@D)
	$$(CC) -std=c99 $$(HARNESS_FLAGS) $(2) $$(CFLAGS) -c -o $$@ $$<

$(HARNESS_DIR)/$(1)-objects/%.cpp.o: $(HARNESS_SOURCE)/%.cpp | $(HARNESS_DIR)/dlopen_functions.h
	@mkdir -p $$(@D)
	$$(CXX) -std=c++17 $$(HARNESS_FLAGS) $(2) $$(CXXFLAGS) -c -o $$@ $$<
endef

$(eval $(call harness_compile_rules,linked,))
$(eval $(call harness_compile_rules,dlopen,-DHARNESS_DLOPEN))

-include $(wildcard $(HARNESS_DIR)/*-objects/*/*.d)
