# The README's two commands and contrib's suite, on the oldest Python, JAX and optional packages.
# The step docs runs the demos in this environment.
source .ci/common.sh

install_checkout
make demo
make test
make peer # one of contrib's tests compares with PyPI's JAXbind
JAXBIND_PEER_PYTHON=$PWD/.venv/peer/bin/python make test-contrib
