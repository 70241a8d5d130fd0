PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
EXTRAS := dev,export,hdf5,heic,notebooks,optuna,pycocotools,tfrecord,transformers
INSTALLED := $(VENV)/installed

.PHONY: setup run lint format test test-slow setup-newest test-newest test-floors

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --editable ".[$(EXTRAS)]"
	touch $@

run: setup
	$(BIN)/python -m project fit --config image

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
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m slow

# The quick tests with the newest releases that pyproject.toml admits: make test-newest PYTHON=python3.13
setup-newest test-newest:
	$(MAKE) $(@:-newest=) VENV=.venv-newest PIP_OPTIONS="--upgrade --upgrade-strategy eager"

# And with the oldest: each >= of pyproject.toml becomes ==. Old releases have wheels for old Pythons only.
test-floors:
	mkdir -p .venv-floors
	grep -oE '"[^" ]+>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-floors/floors.txt
	$(MAKE) test VENV=.venv-floors PIP_OPTIONS="--constraint .venv-floors/floors.txt"

.PHONY: schema
schema: project/cli/json_schema.py setup
	$(BIN)/python -m project.cli.json_schema > configs/schema.json

.PHONY: bench
# ARGS=--slow adds the rows whose peers are very slow.
bench: benchmarks/speed.py setup
	$(BIN)/python -m pip install --quiet --editable ".[bench,dali]"
	$(BIN)/python -m benchmarks.speed $(ARGS)

.PHONY: bench-gpu
# ARGS=--toy runs it at toy size on the CPU.
bench-gpu: benchmarks/gpu.py setup
	$(BIN)/python -m benchmarks.gpu $(ARGS)
