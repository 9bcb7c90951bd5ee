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

demo: install
	$(BIN)/python demos/plot_scipy_fft.py

# For example: make test TESTS="tests/engine -k vmap"
test: install
	$(BIN)/python -m pytest -n 2 $(TESTS)

# For example: make bench TOPICS=engine
bench: install $(PEER)/.installed
	$(BIN)/python -m benchmarks --peer $(PEER)/bin/python $(TOPICS)

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy jaxbind

install: $(INSTALLED)

clean:
	rm -rf $(VENV) build dist *.egg-info jaxbind/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): $(BUILD_INPUTS) | $(BIN)/python
	$(PIP) install -e ".[test]"
	touch $@

# An extra's requirements alone: installing ".[extra]" would compile the extension again.
$(VENV)/.extra-%: pyproject.toml | $(INSTALLED)
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("$<", "rb"))["project"]; \
	print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(PIP) install -r $@.txt
	touch $@

# The PyPI package has our name, so it needs an environment of its own, with the same JAX.
$(PEER)/.installed: $(INSTALLED)
	$(BIN)/python -m venv $(PEER)
	$(PEER)/bin/python -m pip --disable-pip-version-check --quiet install jaxbind==1.3.1 \
	  $$($(PIP) freeze | grep -iE '^(jax|jaxlib|numpy|scipy|ducc0)==')
	touch $@
