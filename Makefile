PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint peers

demo: .venv/.library
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/python -m pytest --numprocesses 2 -ra

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

peers: .venv/.library
	$(PIP) --editable '.[peers]'

# torch goes first and alone, so that nothing else can pull in another build of it.
.venv/.library: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.library
	$(PIP) --editable '.[dev]'
	touch $@
