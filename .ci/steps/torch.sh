# contrib.torch, on the oldest PyTorch that we support.
source .ci/common.sh

extend_checkout
"$VENV/bin/python" -m pip install --quiet torch==2.13.0
# Two processes share the cores, so PyTorch's idle threads must sleep rather than spin.
OMP_WAIT_POLICY=passive make test-torch
