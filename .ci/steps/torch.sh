# contrib.torch, on the oldest PyTorch that we support.
source .ci/common.sh

install_checkout
.venv/bin/pip install --quiet torch==2.13.0
make test-torch
