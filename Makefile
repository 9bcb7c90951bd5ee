# Each target sets up what it needs in $(VENV). Only Python, make and a C++ compiler come first.

PYTHON ?= python3
VENV ?= .venv
TESTS ?=
TOPICS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
PEER := $(VENV)/peer
INSTALLED := $(VENV)/.installed
BUILD_INPUTS := pyproject.toml setup.py $(shell find csrc jaxbind/include -type f)

.PHONY: demo test bench lint install clean

demo: $(VENV)/.extra-scipy
	$(BIN)/python demos/plot_scipy_fft.py

# For example: make test TESTS="tests/engine -k vmap"
test: $(VENV)/.extra-test
	$(BIN)/python -m pytest -n 2 $(TESTS)

# For example: make bench TOPICS=engine
bench: $(PEER)/.installed
	$(BIN)/python -m benchmarks --peer $(PEER)/bin/python $(TOPICS)

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy jaxbind

install: $(VENV)/.extra-test

clean:
	rm -rf $(VENV) build dist *.egg-info jaxbind/*.so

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
