# The README's two commands and two more suites, on the oldest Python, JAX and optional packages.
source .ci/common.sh

install_checkout
.venv/bin/python .ci/lower_bounds.py > "$SCRATCH/lower-bounds.txt"
.venv/bin/pip install --quiet --requirement "$SCRATCH/lower-bounds.txt"
make demo
make peer
make test
make test-contrib test-demos
