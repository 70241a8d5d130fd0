PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup run lint test

setup: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev,export]"
	touch $@

run: setup
	$(BIN)/python -m my_project fit --config image

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: setup
	$(BIN)/python -m pytest
