# The environments other than .venv. Each function installs the sdist into its own, unless an
# earlier step has done so.
source .ci/common.sh

NEWEST_JAX=$SCRATCH/newest
FREE_THREADED=$SCRATCH/free-threaded
WITH_GIL=$SCRATCH/with-gil
NEWEST_PYTHON=$SCRATCH/newest-python

# pip builds it with the headers of the jaxlib that pyproject.toml pins, so the tests also show that
# one set of headers serves both versions.
install_newest_jax() {
  if [ -e "$NEWEST_JAX/.ready" ]; then return; fi
  "$(find_python 3.13)" -m venv "$NEWEST_JAX"
  "$NEWEST_JAX/bin/pip" install --quiet "$(sdist)[test]"
  # A peer of its own, with this environment's ducc0: each release grids with other errors.
  make peer VENV="$NEWEST_JAX" --assume-old="$NEWEST_JAX/.extra-test"
  touch "$NEWEST_JAX/.ready"
}

install_python_3_14() {
  if [ -e "$WITH_GIL/.ready" ]; then return; fi
  micromamba create --yes --quiet --prefix "$FREE_THREADED" -c conda-forge \
    python-freethreading=3.14 pip
  "$(find_python 3.14)" -m venv "$WITH_GIL"
  install_for_few_tests "$FREE_THREADED"
  install_for_few_tests "$WITH_GIL"
  touch "$WITH_GIL/.ready"
}

install_python_3_15() {
  if [ -e "$NEWEST_PYTHON/.ready" ]; then return; fi
  "$(find_python 3.15)" -m venv "$NEWEST_PYTHON"
  install_for_few_tests "$NEWEST_PYTHON"
  touch "$NEWEST_PYTHON/.ready"
}

# Installs into the environment $1, and spends little time on optimising.
install_for_few_tests() {
  CXXFLAGS="-O1 -g0" "$1/bin/python" -m pip install --quiet --no-compile "$(sdist)[scipy]" pytest
}
