# Every function of contrib.scipy.special against mpmath.
source .ci/common.sh

extend_checkout
make test-special
