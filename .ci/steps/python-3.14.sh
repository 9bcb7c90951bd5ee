# Python 3.14: the threading tests on its free-threaded build, and a few others on the usual one.
source .ci/common.sh

FREE_THREADED=$SCRATCH/free-threaded WITH_GIL=$SCRATCH/with-gil
install_conda "$FREE_THREADED" python-freethreading=3.14 pip
"$(find_python 3.14)" -m venv "$WITH_GIL"
install_for_few_tests "$FREE_THREADED"
install_for_few_tests "$WITH_GIL"

"$WITH_GIL/bin/python" -P -m pytest tests/engine/test_{free_threading,host_errors,kept_arrays}.py &
with_gil=$!
"$FREE_THREADED/bin/python" -P -m pytest -k "not no_gil_is_taken" tests/{engine,native}/test_threads.py \
  tests/engine/test_{free_threading,kept_arrays}.py # that one needs Numba, and is about the GIL
wait $with_gil
