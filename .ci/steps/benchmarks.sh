# The benchmarks still run. One round, with no peer: figures from CI mean nothing.
source .ci/common.sh

install_checkout
.venv/bin/python -m benchmarks --rounds 1
