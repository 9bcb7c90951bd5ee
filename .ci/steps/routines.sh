# native.routine with gfortran and flang, on Debian's LAPACK, CBLAS and GSL.
source .ci/common.sh

apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends \
  g++ make gfortran flang-22 libopenblas-dev libgsl-dev

install_checkout
make test-routines
