# Each target sets up what it needs in $(VENV). Only Python, make and a C++ compiler come first.

PYTHON ?= python3
VENV ?= .venv
TESTS ?=
TOPICS ?=
DIST ?= dist

# Hundreds of tests start a new Python, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
PEER := $(VENV)/peer
INSTALLED := $(VENV)/.installed
BUILD_INPUTS := pyproject.toml setup.py $(shell find csrc jaxbind/include -type f)

# Without a network, test-gpu and bench use $(PYTHON) and its own JAX. Give WHEEL=, a built wheel, or
# XLA_INCLUDE=, a folder with the headers of jaxlib 0.10.2.
ifeq ($(WHEEL)$(XLA_INCLUDE),)
READY := $(VENV)/.extra-test
RUN := $(BIN)/python
BENCH_READY := $(PEER)/.installed
BENCH_FLAGS := --peer $(PEER)/bin/python
else
READY := offline
RUN := PYTHONPATH="$(CURDIR)/build/offline:$(CURDIR)" $(PYTHON) -P
BENCH_READY := offline
endif

.PHONY: demo test test-cuda test-gpu bench docs runtime lint install wheel peer offline clean
.PRECIOUS: $(VENV)/.extra-%

demo: $(VENV)/.extra-demo
	mkdir -p build
	MPLBACKEND=Agg $(BIN)/python -W ignore:FigureCanvasAgg demos/plot_scipy_fft.py build/demo.png

# Three processes keep two cores busy, since some tests wait. tests/conftest.py explains
# --quick-compile. For example: make test TESTS="tests/engine -k vmap"
test: $(VENV)/.extra-test
	$(BIN)/python -m pytest -n 3 --dist worksteal --quick-compile $(TESTS)

# The heavy suites, each a folder with an extra of its own. For example: make test-torch
test-%: $(VENV)/.extra-test-%
	$(BIN)/python -m pytest -n 2 --dist worksteal $(SUITE_FLAGS) \
	  $(or $(TESTS),$(wildcard tests/$* tests/*/$*),$(error tests has no folder $*))

# CI runs this suite on the newest JAX as well, and there XLA optimises as it does for users.
test-contrib: SUITE_FLAGS := --quick-compile

# Compiles with JAX's CUDA plugin, and needs no GPU. In the environment itself, the plugin would
# look for a GPU in every other test.
test-cuda: $(VENV)/.extra-test $(VENV)/cuda-plugin
	JAXBIND_CUDA_PLUGIN="$(abspath $(VENV)/cuda-plugin)" $(BIN)/python -m pytest -n 2 tests/gpu/cuda

$(VENV)/cuda-plugin: $(VENV)/.extra-test
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)'); rm -rf $@; \
	  $(PIP) install --no-deps --target $@ jax-cuda12-plugin==$$version jax-cuda12-pjrt==$$version \
	  nvidia-cuda-nvcc-cu12

# JAX puts every program on the GPU if it sees one, so these are the CPU's tests and more.
test-gpu: $(READY)
	$(RUN) -c 'import jax, sys; jax.default_backend() == "gpu" or sys.exit("JAX sees no GPU.")'
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(RUN) -m pytest -m "not cpu_only" \
	  $(or $(TESTS),tests/gpu tests/engine tests/function_api)

# For example: make bench TOPICS=engine
bench: $(BENCH_READY)
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(RUN) -m benchmarks $(BENCH_FLAGS) $(TOPICS)

docs: $(VENV)/.extra-docs
	$(BIN)/python -m sphinx --fail-on-warning --keep-going --quiet docs build/docs

runtime: $(VENV)/.extra-test
	$(MAKE) -C runtime PYTHON="$(abspath $(BIN)/python)"

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy jaxbind
	$(BIN)/lint-imports --no-cache

install: $(VENV)/.extra-test

# From the sdist, so that it holds nothing else of the checkout. auditwheel names the oldest glibc
# that it runs on, which is at most this machine's.
wheel: | $(BIN)/python
	$(PIP) install auditwheel build patchelf
	rm -rf build/wheel
	$(BIN)/python -m build -qq --outdir build/wheel .
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir "$(DIST)" build/wheel/*.whl

peer: $(PEER)/.installed

offline:
	rm -rf build/offline
	JAXBIND_XLA_INCLUDE="$(abspath $(XLA_INCLUDE))" $(PYTHON) -m pip install --quiet --no-index \
	  --no-deps --no-build-isolation --target build/offline $(or $(WHEEL),.)

clean:
	rm -rf $(VENV) build dist *.egg-info jaxbind/*.so docs/gallery

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): $(BUILD_INPUTS) | $(BIN)/python
	$(PIP) install -e .
	touch $@

# By name, which pip finds installed: ".[extra]" would compile the extension again. The bound keeps
# out PyPI's package of that name.
$(VENV)/.extra-%: pyproject.toml | $(INSTALLED)
	$(PIP) install "jaxbind[$*]>=2"
	touch $@

# The PyPI package has our name, so it needs an environment of its own, with the same JAX.
$(PEER)/.installed: $(VENV)/.extra-test
	$(BIN)/python -m venv $(PEER)
	$(PEER)/bin/python -m pip --disable-pip-version-check --quiet install jaxbind==1.3.1 \
	  $$($(PIP) freeze | grep -iE '^(jax|jaxlib|numpy|scipy|ducc0)==')
	touch $@
