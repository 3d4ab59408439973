PYTHON ?= python3
BIN := .venv/bin
SOURCES := Cargo.toml Cargo.lock $(shell find src -name '*.rs')

PLATFORM_TESTS := test-arm test-avx512 test-manylinux test-windows

.PHONY: demo test lint wheel bench $(PLATFORM_TESTS)

demo: .venv/built
	$(BIN)/python examples/demo.py

test: .venv/built
	cargo test --features capi
	$(BIN)/pytest -q -n 2 --dist loadfile

$(PLATFORM_TESTS): test-%: .venv/built
	$(BIN)/pip install -q --group platforms
	tests/platforms/$*.sh

lint: .venv/ready
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --all-targets --all-features -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

wheel: .venv/ready
	$(BIN)/maturin build --release --out dist

# The wheel is installed without its dependencies, because chimeraboost needs an older NumPy than rboost asks for.
bench: wheel
	cargo build --release --features capi --target-dir target/c
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -r benchmarks/requirements.txt
	.venv-bench/bin/pip install -q --no-deps --group references
	.venv-bench/bin/pip install -q --force-reinstall --no-deps dist/*.whl
	.venv-bench/bin/python -m benchmarks $(ARGS) --library target/c/release/librboost.so

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q --no-compile --group dev
	$(BIN)/pip install -q --no-deps --group references
	touch $@

.venv/built: .venv/ready $(SOURCES)
	VIRTUAL_ENV=$(CURDIR)/.venv $(BIN)/maturin develop --release
	touch $@
