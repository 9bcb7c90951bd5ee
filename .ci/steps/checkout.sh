# Builds .venv, which most later steps use and none changes.
source .ci/common.sh

install_checkout
make .venv/.extra-demo .venv/.extra-test-contrib
make peer # one of contrib's tests compares with PyPI's JAXbind
