PYTHON ?= python3
BIN := .venv/bin
NATIVE_SOURCES := $(shell find csrc -type f)
GPU_RESULTS ?= $(or $(OUT),gpu-results)

# pip compiles no module ahead, so each must keep its bytecode from its first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format bench gpu-check

demo: .venv/.installed
	$(BIN)/csu-fast demo

# Idle threads must sleep, since two processes share the cores.
test: lint
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/.requirements
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)

bench: .venv/.installed
	$(BIN)/pytest benchmarks

# Offline: builds against the torch, nvcc, CMake, ninja and pybind11 that $(PYTHON) already has.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py "$(GPU_RESULTS)"

.venv/.requirements: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

# Where there is an nvcc, the CUDA kernels must compile: for the GPU at hand, or else for sm_90.
.venv/.installed: .venv/.requirements pyproject.toml setup.py CMakeLists.txt $(NATIVE_SOURCES)
	PATH="$(CURDIR)/$(BIN):$$PATH" CSU_FAST_BUILD_DIR=build/native CSU_FAST_NATIVE=1 \
	CSU_FAST_CUDA=$(if $(shell command -v nvcc),1,0) \
	CSU_FAST_CUDA_ARCH=$(if $(shell nvidia-smi -L 2>/dev/null),native,sm_90) \
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
