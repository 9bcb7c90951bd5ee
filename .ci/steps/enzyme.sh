# autodiff="_enzyme", with Debian's LLVM 22.
source .ci/common.sh

apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends \
  g++ make gfortran clang-22 flang-22 llvm-22 libopenblas-dev

install_checkout
make test-enzyme
