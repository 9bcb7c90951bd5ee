# Builds the site. Its gallery runs the demos that tests/demos runs, and fails if one does.
source .ci/common.sh

install_checkout
make docs
