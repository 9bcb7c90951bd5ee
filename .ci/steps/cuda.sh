# Our programs compile with JAX's real CUDA plugin. That needs no GPU.
source .ci/common.sh

extend_checkout
make test-cuda
