# This example uses the environment of the checkout that it lies in.
BIN := ../../.venv/bin

.PHONY: setup run lint test

setup:
	$(MAKE) --directory ../.. setup

run: setup
	$(BIN)/python -m detection fit --config detection

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: setup
	$(BIN)/python -m pytest
