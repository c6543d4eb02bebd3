CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

DIST ?= dist
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
ARCHIVE = pennant-$(VERSION)-$(shell rustc -vV | sed -n 's/^host: //p')

# PROFILE picks the binaries that are packed. For each: the goal that builds them, and their folder.
ifneq ($(and $(filter image dist test-pods bench,$(MAKECMDGOALS)),$(filter-out dev release,$(PROFILE))),)
$(error PROFILE must be dev or release)
endif
goal.dev := build
goal.release := release
binaries.dev := $(TARGET)/debug
binaries.release := $(TARGET)/release
PACKED := $(or $(PROFILE),release)
TESTED := $(or $(PROFILE),dev)

.PHONY: build release image dist demo test test-pods test-upgrade soak bench fuzz lint generate

# Always the whole workspace: a build of one package picks other features, and compiles the
# dependencies again.
build:
	$(CARGO) build --workspace --all-targets --locked

# Builds no tests. With `--workspace` the dependencies get the same features as in `build`.
BUILD_PROGRAMS = $(CARGO) build --workspace --locked --bin pennant --bin pennant-hub --bin pennant-agent

release:
	$(CARGO) build --release --locked -p pennant -p pennant-hub -p pennant-agent

# Rewrites the files that come from the API types: the charts' CRDs and docs/api.md.
generate:
	$(BUILD_PROGRAMS)
	for side in hub agent; do \
		"$(TARGET)/debug/pennant" crds $$side >deploy/charts/pennant-$$side/files/crds.yaml || exit; done
	PENNANT_UPDATE_DOCS=1 $(CARGO) test --workspace --locked --test reference

# Both take a profile and a folder.
define image
	mkdir -p "$2" && rm -rf "$(TARGET)/image"
	deploy/image/stage "$(binaries.$1)" "$(TARGET)/image"
	deploy/image/pack "$(TARGET)/image" pennant:$(VERSION) "$2/pennant-image.tar" pennant --help
endef
define archive
	mkdir -p "$2"
	$(if $(filter dev,$1),GZIP_LEVEL=1 )deploy/image/archive "$(binaries.$1)" "$2" $(ARCHIVE)
endef

image: $(goal.$(PACKED))
	$(call image,$(PACKED),$(DIST))

dist: $(goal.$(PACKED))
	$(call archive,$(PACKED),$(DIST))

# `make demo KEEP=1` leaves the fleet up until Ctrl-C.
demo:
	$(BUILD_PROGRAMS) --bin kubectl-pennant --bin demo
	@"$(TARGET)/debug/demo" $(if $(filter-out 0,$(KEEP)),--keep)

# The end-to-end tests mostly wait, so more of them run at once than there are cores.
test: build
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} $(CARGO) test --workspace --locked

# Needs root. It packs its own image and archive, so that no debug build lands in dist/.
test-pods: build $(goal.$(TESTED))
	$(call image,$(TESTED),$(TARGET)/pods)
	$(call archive,$(TESTED),$(TARGET)/pods)
	"$(TARGET)/debug/pods" "$(TARGET)/pods/pennant-image.tar" "$(TARGET)/pods/$(ARCHIVE).tar.gz"

# The commit that `make test-upgrade` upgrades from.
LAST_RELEASE := 207eb32
OLD := $(abspath $(TARGET))/last-release/$(LAST_RELEASE)

test-upgrade: $(OLD)/bin
	$(BUILD_PROGRAMS) --bin upgrade
	"$(TARGET)/debug/upgrade" "$(OLD)/bin"

# This shares compiled dependencies with the checkout. Cargo would give the crates of both the same
# file names, but it counts a workspace wrapper in those names, so `env` keeps them apart.
# `bin` appears last, so an interrupted build starts again.
$(OLD)/bin:
	rm -rf "$(OLD)" && mkdir -p "$(OLD)/src"
	git archive --output "$(OLD)/src.tar" $(LAST_RELEASE)
	tar -xmf "$(OLD)/src.tar" -C "$(OLD)/src"
	cd "$(OLD)/src" && RUSTC_WORKSPACE_WRAPPER=env CARGO_BUILD_BUILD_DIR="$(abspath $(TARGET))" \
		$(BUILD_PROGRAMS) --target-dir "$(OLD)/target"
	mv "$(OLD)/target/debug" "$@"

DENY_VERSION := 0.19.0
DENY_ROOT := $(abspath $(TARGET))/cargo-deny-$(DENY_VERSION)
CARGO_DENY ?= $(DENY_ROOT)/bin/cargo-deny

# The quick checks come first. Advisories are left out, since they change without a commit and
# need the network.
lint: $(filter $(DENY_ROOT)/%,$(CARGO_DENY)) cli/node_modules
	$(CARGO) fmt --all --check
	npm --prefix cli run --silent lint
	$(CARGO) run --quiet --locked -p pennant-layers
	"$(CARGO_DENY)" --locked check licenses sources
	$(CARGO) clippy --workspace --all-targets --features pennant-fuzz/entry --locked -- -D warnings

cli/node_modules: cli/package-lock.json
	npm --prefix cli ci --ignore-scripts --no-audit --no-fund && touch $@

# conda-forge's build takes seconds to install, and compiling it takes minutes.
$(DENY_ROOT)/bin/cargo-deny:
	rm -rf "$(DENY_ROOT)"
	{ client=$$(command -v micromamba || command -v mamba || command -v conda) && \
		"$$client" create -y -q -p "$(DENY_ROOT)" --override-channels -c conda-forge cargo-deny=$(DENY_VERSION); } || \
		$(CARGO) install --locked --debug --root "$(DENY_ROOT)" --target-dir "$(DENY_ROOT)/build" cargo-deny@$(DENY_VERSION)
	rm -rf "$(DENY_ROOT)/build"

# The fault test with 2,000 faults. Each seed starts a fleet, and each round has 100 faults.
# `make soak SEEDS=7 ROUNDS=1` runs one round.
SEEDS ?= 1-4
ROUNDS ?= 5
soak: build
	PENNANT_FAULT_SEEDS=$(SEEDS) PENNANT_FAULT_ROUNDS=$(ROUNDS) \
		$(CARGO) test --workspace --locked --test faults -- --nocapture

# `make bench PARTS="cluster 200"` runs some of it. The part `tunnel` needs root.
PARTS ?= cluster scale plan chart start distance tunnel 200 2000 200
bench:
	$(BUILD_PROGRAMS) --profile $(PACKED) --bin kubectl-pennant --bin bench --bin pods
ifneq ($(and $(filter tunnel,$(PARTS)),$(filter 0,$(shell id -u))),)
	$(call image,$(PACKED),$(TARGET)/bench)
	$(call archive,$(PACKED),$(TARGET)/bench)
endif
	PENNANT_BENCH_IMAGE="$(TARGET)/bench/pennant-image.tar" \
		PENNANT_BENCH_ARCHIVE="$(TARGET)/bench/$(ARCHIVE).tar.gz" "$(binaries.$(PACKED))/bench" $(PARTS)

# `make fuzz FUZZ=files FUZZ_SECONDS=600` runs one target. What it finds is left in target/fuzz.
FUZZ ?= tokens streams specs content files patches annotations
FUZZ_SECONDS ?= 180
fuzz:
	RUSTC_WORKSPACE_WRAPPER="$(CURDIR)/tests/fuzz/instrument" \
		$(CARGO) build --workspace --locked --bin fuzz --features pennant-fuzz/libfuzzer
	for name in $(FUZZ); do mkdir -p "$(TARGET)/fuzz/$$name" && (cd "$(TARGET)/fuzz" && PENNANT_FUZZ=$$name \
		../debug/fuzz $$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=1024) || exit; done
