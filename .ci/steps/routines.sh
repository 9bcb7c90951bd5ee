# native.routine with gfortran and flang, on Debian's LAPACK, CBLAS and GSL.
source .ci/common.sh

install_debian g++ make gfortran clang-22 flang-22 libopenblas-dev libgsl-dev
install_debian minpack-dev libcminpack-dev liberfa-dev

extend_checkout
make test-routines
