.PHONY: build demo test compose-test lint bench setup

# Leaves the program at target/release/latchq.
build: setup
	cargo build --release --locked

demo: build
	target/release/latchq demo

test: setup
	cargo test --workspace --locked

# Needs Docker.
compose-test: setup
	cargo build --workspace --all-targets --locked
	scripts/compose-test target/debug/latchq

lint: setup .deps/python/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	.deps/python/bin/ruff check .
	.deps/python/bin/ruff format --check .
	.deps/python/bin/mypy --strict examples

# All of them, or those named in BENCHMARKS.
bench: setup
	cargo build --release --locked --workspace
	target/release/latchq-bench $(BENCHMARKS)

setup:
	@scripts/setup

.deps/python/installed:
	python3 -m venv .deps/python
	.deps/python/bin/pip install --quiet ruff mypy
	touch $@
