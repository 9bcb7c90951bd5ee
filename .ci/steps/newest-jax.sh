# The tests on Python 3.13 and the newest JAX, against an installation from the sdist.
source .ci/environments.sh

install_newest_jax
python=$NEWEST_JAX/bin/python
"$python" -c 'import jax; print("jax", jax.__version__); assert jax.__version_info__ > (0, 11)'
run_outside_checkout "$NEWEST_JAX"
# The main suite runs again because all of it goes through JAX, and here XLA optimises as it does
# for users. -P keeps the checkout's own jaxbind off the path.
"$python" -P -m pytest -n 2 --dist worksteal
# These run again for the newest SciPy, ONNX Runtime, ducc0 and Numba.
JAXBIND_PEER_PYTHON=$NEWEST_JAX/peer/bin/python "$python" -P -m pytest -n 2 --dist worksteal \
  tests/{contrib,demos}
