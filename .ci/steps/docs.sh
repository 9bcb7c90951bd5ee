# Builds the site. Its gallery runs the demos that tests/demos runs, and fails if one does.
source .ci/common.sh

extend_checkout
make docs
