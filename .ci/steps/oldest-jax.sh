# The README's two commands, on the oldest Python and JAX that we support.
source .ci/common.sh

install_checkout
.venv/bin/pip install --quiet jax==0.10.2 jaxlib==0.10.2
make demo
make peer
make test
