# Python 3.14: the threading tests on its free-threaded build, and a few others on the usual one.
source .ci/environments.sh

install_python_3_14
"$WITH_GIL/bin/python" -P -m pytest tests/engine/test_{free_threading,host_errors,kept_arrays}.py &
with_gil=$!
"$FREE_THREADED/bin/python" -P -m pytest -k "not no_gil_is_taken" tests/{engine,native}/test_threads.py \
  tests/engine/test_{free_threading,kept_arrays}.py # that one needs Numba, and is about the GIL
wait $with_gil
