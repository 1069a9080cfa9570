PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --prefer-binary --disable-pip-version-check --constraint constraints.txt
# PyPI's torch for Linux brings gigabytes of CUDA, which only a machine with an NVIDIA driver can use.
ifeq ($(shell uname -s)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: demo test test-oldest lint docs benchmarks

demo: .venv/.library
	@echo "Fitting five models."
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(MAKE) --jobs 2 --no-print-directory lint docs
	$(BIN)/python -m pytest --numprocesses 2 -ra

# Each dependency at the lowest version in pyproject.toml. Run it with the oldest Python too.
# Those versions use what newer releases of their own dependencies deprecate.
test-oldest: build/oldest/.dev
	build/oldest/bin/python -m pytest --numprocesses 2 -ra -W ignore::DeprecationWarning

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs build/docs

benchmarks: .venv/.library
	$(PIP) --editable '.[benchmarks]'

# torch goes first and alone, so that nothing else can pull in another build of it. It is sought on
# this machine, then in TORCH_INDEX, then on PyPI.
.venv/.library: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing torch: about 200 MB, or 3 GB with CUDA. This happens once."
	$(PIP) --no-deps --no-index torch 2>/dev/null \
		|| $(if $(TORCH_INDEX),$(PIP) --no-deps --retries 1 --index-url $(TORCH_INDEX) torch ||) \
		$(PIP) --no-deps torch
	@echo "Installing sktabembed and its other dependencies."
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.library
	@echo "Installing the tools for the tests and the docs."
	$(PIP) --editable '.[dev]'
	touch $@

# The first bound of a package counts. torch 2.4 is too old for the onnx extra, whose tests skip.
build/oldest/.dev: pyproject.toml
	$(PYTHON) -m venv build/oldest
	grep -oE '"[a-z-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"//; s/\[.*\]//; s/>=/==/' | awk -F= '!seen[$$1]++' > build/oldest/pins.txt
	build/oldest/bin/python -m pip install --prefer-binary --constraint build/oldest/pins.txt \
		--editable '.[dask,plot,tune,test]'
	touch $@
