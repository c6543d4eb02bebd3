CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build demo test soak lint

# Always the whole workspace: a build of one package picks other features, and compiles the
# dependencies again.
build:
	$(CARGO) build --workspace --all-targets --locked

# `make demo KEEP=1` leaves the fleet up until Ctrl-C.
demo: build
	@"$(TARGET)/debug/demo" $(if $(filter-out 0,$(KEEP)),--keep)

# The end-to-end tests mostly wait, so more of them run at once than there are cores.
test: build
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} $(CARGO) test --workspace --locked

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings

# The fault test with many seeds: 20 of them, with 30 faults each. `make soak SEEDS=7` runs one.
SEEDS ?= 1-20
ROUNDS ?= 3
soak: build
	PENNANT_FAULT_SEEDS=$(SEEDS) PENNANT_FAULT_ROUNDS=$(ROUNDS) \
		$(CARGO) test --workspace --locked --test faults -- --nocapture
