.PHONY: build demo test test-rust test-python upgrade-test chaos compose-test lint dist install-test bench
.PHONY: debug next-release first-release setup tools

# These builds have the crash points and planted bugs of the chaos tests. Release builds never do.
TESTED = --workspace --exclude latchq-bench
PYTHON = .deps/python/bin
SEED ?= 1
SEEDS ?= 10000
DURATION ?= 5m
# Release 0.1.0, which wrote stored format 1.
FIRST_RELEASE = 17e6ea5

# Leaves the program at target/release/latchq.
build: setup
	cargo build --release --locked

demo: build
	target/release/latchq demo

test: test-rust test-python

test-rust: next-release
	cargo test $(TESTED) --locked
	cargo test $(TESTED) --locked --tests -- --ignored next_release

# The Python client, plain gRPC, Java, the console, the metrics and the manual. PYTEST may name some.
test-python: debug tools
	LATCHQ_PROGRAM=$(CURDIR)/target/debug/latchq PATH="$(CURDIR)/.deps/tools/bin:$$PATH" $(PYTHON)/pytest $(PYTEST)

debug: setup
	cargo build $(TESTED) --all-targets --locked
	install target/debug/lib_native.so client/python/latchq/_native.abi3.so

# A stand-in for the next release, in target/next: this code, with made-up rules.
next-release: setup
	cargo build $(TESTED) --bins --examples --locked --features latchq/made-up-rules
	mkdir -p target/next
	install target/debug/latchq target/debug/latchq-chaos target/debug/latchq-simulation target/next

first-release: target/first/latchq

target/first/latchq: | setup
	mkdir -p target/first/source
	git archive --output target/first/source.tar $(FIRST_RELEASE)
	tar -x -f target/first/source.tar -C target/first/source
	cargo build --manifest-path target/first/source/Cargo.toml --target-dir target --locked -p latchq
	install target/debug/latchq $@

# Real nodes and clients of the first release beside this build's. Needs the git history.
upgrade-test: first-release
	cargo test $(TESTED) --locked --test cluster -- --ignored first_release

# Every fault, for DURATION on three nodes that swap between two releases, and again on five of one release.
# Then SEEDS simulations of each, and the planted bugs.
chaos: next-release debug
	target/next/latchq-chaos --out target/chaos --seed $(SEED) --duration $(DURATION) --nodes 3 \
		--previous-release target/debug/latchq
	target/debug/latchq-chaos --out target/chaos --seed $(SEED) --duration $(DURATION) --nodes 5
	target/debug/latchq-simulation --seed $(SEED) --seeds $(SEEDS)
	target/next/latchq-simulation --seed $(SEED) --seeds $(SEEDS)
	FUZZ_SCALE=20 cargo test $(TESTED) --locked --test faults --test fuzz -- --include-ignored

# Needs Docker.
compose-test: debug
	deploy/scripts/compose-test target/debug/latchq

lint: setup tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	$(PYTHON)/ruff check .
	$(PYTHON)/ruff format --check .
	$(PYTHON)/mypy --strict client/python/latchq bench/python examples deploy/scripts

# The release archive and the wheel, in dist/.
dist: setup
	deploy/scripts/dist

# Each way to install, outside the checkout. Those that use git see only what is committed.
install-test: dist
	deploy/scripts/install-test

# All of them, or those named in BENCHMARKS. NATS_BIN and RABBIT_PREFIX say where the peers are.
bench: setup
	cargo build --release --locked -p latchq -p latchq-bench
	deploy/scripts/dist wheel
	python3 -m venv .deps/bench
	.deps/bench/bin/pip install --quiet --requirement bench/python/requirements.txt
	.deps/bench/bin/pip install --quiet --force-reinstall dist/latchq-*.whl
	BENCH_PYTHON=.deps/bench/bin/python target/release/latchq-bench --chart docs/chart.svg $(BENCHMARKS)

setup:
	@deploy/scripts/setup

tools:
	@deploy/scripts/test-tools
