source .ci/common.sh

install_checkout
make docs
