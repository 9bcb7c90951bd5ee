# native.routine with GCC 15, whose default is C23 and whose dumps differ from those of Debian's GCC.
source .ci/common.sh

install_debian libopenblas-dev libgsl-dev minpack-dev libcminpack-dev liberfa-dev flang-22
extend_checkout

gcc=$SCRATCH/gcc-15 machine=$(gcc -print-multiarch)
install_conda "$gcc" gcc=15 gxx=15 gfortran=15
# conda-forge's compilers have a system root of their own, which lacks Debian's libraries.
mkdir "$gcc/wrapped"
for compiler in gcc g++ gfortran; do
  cat >"$gcc/wrapped/$compiler" <<SCRIPT
#!/bin/sh
exec "$gcc/bin/$compiler" --sysroot=/ -B/usr/lib/$machine -idirafter /usr/include/$machine "\$@"
SCRIPT
  chmod +x "$gcc/wrapped/$compiler"
done

export CC=$gcc/wrapped/gcc CXX=$gcc/wrapped/g++ FC=$gcc/wrapped/gfortran LD_LIBRARY_PATH=$gcc/lib
JAXBIND_TEST_FC=$FC make test-routines TESTS='tests/native/routines -k "not flang and not clang"'
