# Python 3.15, whose jaxlib is newer than the one that other Pythons build on: a few quick tests.
source .ci/common.sh

NEWEST_PYTHON=$SCRATCH/newest-python
"$(find_python 3.15)" -m venv "$NEWEST_PYTHON"
install_for_few_tests "$NEWEST_PYTHON"

run_outside_checkout "$NEWEST_PYTHON"
"$NEWEST_PYTHON/bin/python" -P -m pytest tests/engine/test_{host_errors,kept_arrays}.py \
  tests/native/test_interface.py
