# Builds the sdist. That writes into the checkout, so it comes before steps run side by side.
source .ci/common.sh

sdist
