# Python 3.15, whose jaxlib is newer than the one that other Pythons build on: a few quick tests.
source .ci/environments.sh

install_python_3_15
run_outside_checkout "$NEWEST_PYTHON"
"$NEWEST_PYTHON/bin/python" -P -m pytest tests/engine/test_{host_errors,kept_arrays}.py \
  tests/native/test_interface.py
