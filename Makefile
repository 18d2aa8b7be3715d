PYTHON ?= python3
# The tests need no CUDA build of torch. On a GPU machine, name the one that is installed there.
TORCH ?= torch==2.13.0
BIN := .venv/bin
export OMP_WAIT_POLICY := passive

.PHONY: run test lint package

run: .venv/train.installed
	$(BIN)/gemmpick train

# Importing vLLM changes torch, so the tests of its plugin get a process of their own.
test: .venv/test.installed .venv/vllm.installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal --ignore tests/integrations/vllm
	$(BIN)/pytest -q tests/integrations/vllm

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package:
	TORCH='$(TORCH)' bash .ci/package

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/train.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[train]' xgboost-cpu
	$(BIN)/python -m compileall -q gemmpick
	touch $@

# A CUDA build of torch brings its own Triton. A CPU build gets the one that the data was made with.
.venv/test.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip show --quiet triton 2>/dev/null || $(BIN)/pip install --quiet triton==3.6.0
	$(BIN)/pip install --quiet --editable '.[train,gpu,cluster,dev]' xgboost-cpu
	$(BIN)/python -m compileall -q gemmpick
	touch $@

.venv/vllm.installed: .ci/install_vllm.py | $(BIN)/python
	rm -rf .venv/vllm
	$(BIN)/python .ci/install_vllm.py .venv/vllm
	touch $@
