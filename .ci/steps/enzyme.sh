# autodiff="enzyme", with Debian's LLVM 22.
source .ci/common.sh

install_debian g++ make gfortran clang-22 flang-22 llvm-22 libopenblas-dev

extend_checkout
make test-enzyme

# That had the oldest Numba. These tests reach all that jaxbind knows of Numba's internals.
"$VENV/bin/python" -m pip install --quiet --upgrade numba
"$VENV/bin/python" -c 'import numba; print("numba", numba.__version__); assert numba.version_info.short > (0, 64)'
make test-enzyme TESTS="$(echo tests/native/enzyme/numba_functions/test_{guards,internals}.py)"
