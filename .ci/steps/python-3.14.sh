# Python 3.14: the threading tests on its free-threaded build, and a few others on the usual one.
source .ci/common.sh

free=$SCRATCH/free-threaded usual=$SCRATCH/with-gil
micromamba create --yes --quiet --prefix "$free" -c conda-forge python-freethreading=3.14 pip
"$(find_python 3.14)" -m venv "$usual"
for prefix in "$free" "$usual"; do
  CXXFLAGS="-O1 -g0" "$prefix/bin/python" -m pip install --quiet --no-compile "$(sdist)[scipy]" pytest
done

"$usual/bin/python" -P -m pytest tests/engine/test_{free_threading,host_errors,kept_arrays}.py &
on_usual=$!
"$free/bin/python" -P -m pytest -k "not no_gil_is_taken" tests/{engine,native}/test_threads.py \
  tests/engine/test_{free_threading,kept_arrays}.py # that one needs Numba, and is about the GIL
wait $on_usual
