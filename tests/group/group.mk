# Groups on the fake driver's shared cards. test-rust has run these tests on the host.

GROUP_TESTS := $(CARGO) test --locked --features cudarc --test group

.PHONY: test-groups test-group-sweep bench-group

test: test-groups
test-sweep: test-group-sweep

test-groups: fake-cuda
	ACLALLOC_CONFIG=backend=cuda $(ON_FAKE_CUDA) $(GROUP_TESTS) $(FILTER)

test-group-sweep:
	$(GROUP_TESTS) sweep -- --ignored --nocapture

# make bench-group [TRACES="A B C D"]
bench-group:
	$(CARGO) bench --locked --bench group -- $(abspath $(TRACES))
