# Every function of contrib.scipy.special against mpmath.
source .ci/common.sh

install_checkout
make test-special
