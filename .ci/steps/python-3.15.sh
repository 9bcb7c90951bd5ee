# Python 3.15, whose jaxlib is newer than the one that other Pythons build on: a few quick tests.
source .ci/common.sh

venv=$SCRATCH/newest-python
"$(find_python 3.15)" -m venv "$venv"
CXXFLAGS="-O1 -g0" "$venv/bin/pip" install --quiet --no-compile "$(sdist)[scipy]" pytest
run_outside_checkout "$venv"
"$venv/bin/python" -P -m pytest tests/engine/test_{host_errors,kept_arrays}.py \
  tests/native/test_interface.py
