# make run          set up, build, run the quick start, and rank sentences with MiniLM
# make test         the tests that need neither PyTorch, a GPU nor a download
# make test-peers   the tests against PyTorch, other libraries and real models
# make test-double  the CUDA tests on a stand-in for a GPU; ARGS is passed on
# make test-gpu     the CUDA tests on a GPU, then under compute-sanitizer
# make lint         formatters, linters and type checks
# make generate     the op table's stubs and exports, and the reference
# make bench        the benchmark; ARGS is passed on
# make conformance  the Array API test suite; SUITE is the path of its checkout
# Packages are compiled to bytecode as they are first imported, which is far less than all of them.
unexport PYTHONDONTWRITEBYTECODE
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := PYTHONWARNINGS=ignore $(BIN)/python -m pip install --quiet --disable-pip-version-check \
	--no-compile
PYTEST := $(BIN)/python -m pytest --quiet
JOBS := $(shell getconf _NPROCESSORS_ONLN)
C_FILES = $(shell find ccore cuda examples tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' \
	-o -name '*.cpp' 2>/dev/null)

.PHONY: run build test test-python test-c test-peers test-double test-gpu lint generate \
	bench conformance clean

run: build $(VENV)/extra-examples
	@$(BIN)/python examples/quickstart.py
	@echo
	@$(BIN)/python examples/minilm.py

build: $(VENV)/installed
	@$(BIN)/python setup.py --quiet build_ext --inplace

test: test-python test-c

# All tests on the best instruction set, then the kernels' tests on each lesser one, with the
# arguments in LESSER.
test-python: build $(VENV)/group-test
	$(PYTEST) -n auto --maxprocesses 8
	@set -e; for isa in $$($(BIN)/python tests/lesser_isas.py); do \
		echo "TENSORN_ISA=$$isa"; \
		TENSORN_ISA=$$isa $(PYTEST) -n auto --maxprocesses 8 -m "not once" $(LESSER); \
	done

test-c:
	$(MAKE) -s -j$(JOBS) -C ccore test

test-peers: build $(VENV)/group-test $(VENV)/group-peers $(VENV)/extra-examples $(VENV)/extra-dask \
		$(VENV)/llama.cpp
	$(PYTEST) tests/peers tests/test_docs.py

test-double: build $(VENV)/group-test $(VENV)/group-double
	$(PYTEST) -n auto --maxprocesses 8 --device double $(ARGS)

# checks/gpu.sh adds the peers, the examples and the benchmark, on a machine that has them.
test-gpu: build $(VENV)/group-test $(VENV)/extra-cuda
	checks/gpu.sh tests sanitizer

lint: build $(VENV)/group-lint
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	PATH="$(BIN):$$PATH" cython-lint $(shell find tensorn -name '*.pyx' -o -name '*.px[di]')
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy

generate: $(VENV)/installed
	$(BIN)/python tools/exports.py
	$(MAKE) -s build
	$(BIN)/python tools/reference.py

bench: build $(VENV)/group-peers $(VENV)/extra-examples
	$(BIN)/python -m bench $(ARGS)

conformance: build $(VENV)/group-conformance
	$(BIN)/python tests/conformance/run.py $(SUITE)

clean:
	rm -rf build dist *.egg-info
	find tensorn \( -name '*.so' -o -name '*.dylib' \) -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	@$(PIP) 'pip>=25.1'

$(VENV)/group-%: pyproject.toml | $(BIN)/python
	@echo "Installing the $* tools."
	@$(PIP) --group $*
	@touch $@

$(VENV)/installed: $(VENV)/group-build
	@echo "Building tensorn. The first time takes a few minutes."
	@$(PIP) --no-build-isolation --editable .
	@touch $@

$(VENV)/extra-%: $(VENV)/installed
	@echo "Installing the extra [$*]."
	@$(PIP) --no-build-isolation --editable '.[$*]'
	@touch $@

# The tests look for llama.cpp's programs here, and then on the PATH.
$(VENV)/llama.cpp: | $(BIN)/python
	@if command -v micromamba >/dev/null; then \
		echo "Installing llama.cpp."; \
		micromamba create --quiet --yes --prefix "$(abspath $@)" --override-channels \
			--channel conda-forge 'llama.cpp=*=cpu*' || { rm -rf $@; exit 1; }; \
	else \
		echo "Without micromamba, the tests against llama.cpp need its programs on the PATH."; \
	fi

.PRECIOUS: $(VENV)/group-% $(VENV)/extra-%
