PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev,export,hdf5,heic,notebooks,tfrecord
INSTALLED := .venv/installed

.PHONY: setup run lint format test test-slow bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

run: setup
	$(BIN)/python -m project fit --config configs/image.yaml

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

test: setup
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m "not slow"

test-slow: setup
	$(BIN)/python -m pytest -m slow

# ARGS=--slow adds the rows whose peers are very slow.
bench: setup
	$(BIN)/python -m pip install --quiet --editable ".[bench,dali]"
	$(BIN)/python -m benchmarks.speed $(ARGS)
