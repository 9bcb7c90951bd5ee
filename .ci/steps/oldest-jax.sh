# The README's two commands and contrib's suite, on the oldest Python, JAX and optional packages.
# The step docs runs the demos in this environment.
source .ci/common.sh

install_checkout
.venv/bin/python .ci/lower_bounds.py > "$SCRATCH/lower-bounds.txt"
.venv/bin/pip install --quiet --requirement "$SCRATCH/lower-bounds.txt"
make demo
make test
make peer # one of contrib's tests compares with PyPI's JAXbind
JAXBIND_PEER_PYTHON=$PWD/.venv/peer/bin/python make test-contrib
