# Debian packages that the build and the tests need. g++ brings the sanitizers' libraries.
source .ci/common.sh

install_debian g++ gfortran git make
command -v rustc >/dev/null || install_debian rustc
