source .ci/common.sh

extend_checkout
make lint
