# workers= with Dask and with MPI, and the NumPyro demo. Everything stays on loopback.
source .ci/common.sh

apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends openmpi-bin

install_checkout
make test-cluster
