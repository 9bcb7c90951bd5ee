# autodiff="enzyme", with Debian's LLVM 22.
source .ci/common.sh

install_debian g++ make gfortran clang-22 flang-22 llvm-22 libopenblas-dev

extend_checkout
make test-enzyme
