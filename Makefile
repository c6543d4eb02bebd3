CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build demo test lint

# Always the whole workspace: a build of one package picks other features, and compiles the
# dependencies again.
build:
	$(CARGO) build --workspace --all-targets --locked

# `make demo KEEP=1` leaves the fleet up until Ctrl-C.
demo: build
	@"$(TARGET)/debug/demo" $(if $(filter-out 0,$(KEEP)),--keep)

test: build
	$(CARGO) test --workspace --locked

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
