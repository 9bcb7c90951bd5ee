# workers= with Dask and with MPI, and the NumPyro demo. Everything stays on loopback.
source .ci/common.sh

install_debian openmpi-bin

extend_checkout
make test-cluster
