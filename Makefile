# Each target makes the environment that it needs. For another interpreter: make test PYTHON=python3.13
PYTHON ?= python3
VENV ?= .venv-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
BIN := $(VENV)/bin
# Small matrices gain nothing from BLAS threads, and parallel chains or tests lose much to them.
ONE_BLAS_THREAD := OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

.PHONY: demo test lint docs notebooks bench compare

demo: $(VENV)/.models
	$(ONE_BLAS_THREAD) $(BIN)/python -m models.demo

test: $(VENV)/.test
	$(ONE_BLAS_THREAD) $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Runs the code in the README and the manual.
docs: $(VENV)/.test
	$(ONE_BLAS_THREAD) $(BIN)/python .ci/run_pages.py README.md docs/*.md

# Runs the notebooks and stores their outputs; NOTEBOOK_OUTPUT="--output-dir DIR" stores them elsewhere.
NOTEBOOK_OUTPUT ?= --inplace
notebooks: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" $(ONE_BLAS_THREAD) $(BIN)/jupyter nbconvert --to notebook --execute \
		--ExecutePreprocessor.record_timing=False $(NOTEBOOK_OUTPUT) notebooks/*.ipynb

bench: $(VENV)/.all
	$(BIN)/python -m benchmarks

compare: $(VENV)/.models
	$(ONE_BLAS_THREAD) $(BIN)/python -m models.compare

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
