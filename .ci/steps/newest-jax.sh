# The tests on Python 3.13 and the newest JAX, against an installation from the sdist.
source .ci/common.sh

# pip builds it with the headers of the jaxlib that pyproject.toml pins, so the tests also show that
# one set of headers serves both versions.
NEWEST_JAX=$SCRATCH/newest
"$(find_python 3.13)" -m venv "$NEWEST_JAX"
"$NEWEST_JAX/bin/pip" install --quiet "$(sdist)[test]"
# A peer of its own, with this environment's ducc0: each release grids with other errors.
make peer VENV="$NEWEST_JAX" --assume-old="$NEWEST_JAX/.extra-test"

python=$NEWEST_JAX/bin/python
"$python" -c 'import jax; print("jax", jax.__version__); assert jax.__version_info__ > (0, 11)'
run_outside_checkout "$NEWEST_JAX"
# The main suite runs again because all of it goes through JAX, and here XLA optimises as it does
# for users. -P keeps the checkout's own jaxbind off the path.
"$python" -P -m pytest -n 3 --dist worksteal
# These run again for the newest SciPy, ONNX Runtime, ducc0 and Numba.
JAXBIND_PEER_PYTHON=$NEWEST_JAX/peer/bin/python "$python" -P -m pytest -n 2 --dist worksteal \
  tests/{contrib,demos}
