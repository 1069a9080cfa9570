PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint docs benchmarks

demo: .venv/.library
	$(BIN)/python examples/demo.py

test: lint docs
	$(BIN)/python -m pytest --numprocesses 2 -ra

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs build/docs

benchmarks: .venv/.library
	$(PIP) --editable '.[benchmarks]'

# torch goes first and alone, so that nothing else can pull in another build of it.
.venv/.library: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.library
	$(PIP) --editable '.[dev]'
	touch $@
