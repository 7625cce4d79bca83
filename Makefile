.PHONY: build demo test test-rust test-python chaos compose-test lint dist install-test bench debug setup tools

# These builds have the crash points and planted bugs of the chaos tests. Release builds never do.
TESTED = --workspace --exclude latchq-bench
PYTHON = .deps/python/bin
SEED ?= 1
SEEDS ?= 10000
DURATION ?= 5m

# Leaves the program at target/release/latchq.
build: setup
	cargo build --release --locked

demo: build
	target/release/latchq demo

test: test-rust test-python

test-rust: setup
	cargo test $(TESTED) --locked

# The Python client, plain gRPC, Java, the console, the metrics and the manual. PYTEST may name some.
test-python: debug tools
	LATCHQ_PROGRAM=$(CURDIR)/target/debug/latchq PATH="$(CURDIR)/.deps/tools/bin:$$PATH" $(PYTHON)/pytest $(PYTEST)

debug: setup
	cargo build $(TESTED) --all-targets --locked
	install target/debug/lib_native.so client/python/latchq/_native.abi3.so

# Every fault, for DURATION on three nodes and again on five. Then SEEDS simulations, and the planted bugs.
chaos: debug
	target/debug/latchq-chaos --out target/chaos --seed $(SEED) --duration $(DURATION) --nodes 3
	target/debug/latchq-chaos --out target/chaos --seed $(SEED) --duration $(DURATION) --nodes 5
	target/debug/latchq-simulation --seed $(SEED) --seeds $(SEEDS)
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
