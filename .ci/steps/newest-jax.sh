# The tests on Python 3.13 and the newest JAX, against an installation from the sdist. pip builds
# it with the headers of the jaxlib that pyproject.toml pins, so one set of headers serves both.
source .ci/common.sh

venv=$SCRATCH/newest
"$(find_python 3.13)" -m venv "$venv"
"$venv/bin/pip" install --quiet "$(sdist)[test]"
"$venv/bin/python" -c 'import jax; print("jax", jax.__version__); assert jax.__version_info__ > (0, 11)'
run_outside_checkout "$venv"
# -P keeps the checkout's own jaxbind off the path.
"$venv/bin/python" -P -m pytest -n 2
# A peer of its own, with this environment's ducc0: each release grids with other errors.
make peer VENV="$venv" --assume-old="$venv/.extra-test"
JAXBIND_PEER_PYTHON=$venv/peer/bin/python "$venv/bin/python" -P -m pytest -n 2 tests/{contrib,demos}
