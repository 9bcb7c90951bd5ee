# Cross-compiles the extension for Linux on aarch64, and runs a few of the engine's tests in qemu.
source .ci/common.sh

install_debian g++-aarch64-linux-gnu qemu-user

arm=$SCRATCH/aarch64
site=$arm/lib/python3.11/site-packages
install_conda "$arm" --platform linux-aarch64 python=3.11
install_foreign "$site" --platform=manylinux{_2_28,_2_27,2014}_aarch64 jax==0.10.2 pybind11 pytest

git ls-files jaxbind | xargs cp --parents --target-directory "$site"
compile_csrc "$SCRATCH/aarch64-objects" "$arm/include/python3.11" "$site" aarch64-linux-gnu-g++ -O2
aarch64-linux-gnu-g++ -shared "$SCRATCH"/aarch64-objects/*.o -o "$site/jaxbind/_extension.so"

# Tests start sys.executable, so that must be something that this machine can run.
cat >"$arm/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$arm/bin/emulated" "$arm/bin/python3.11" "\$@"
SCRIPT
chmod +x "$arm/bin/emulated"

"$arm/bin/emulated" -c 'import platform; assert platform.machine() == "aarch64"'
CC=aarch64-linux-gnu-gcc "$arm/bin/emulated" -P -m pytest -p no:cacheprovider -k "not no_gil_is_taken" \
  tests/engine/test_floating_point.py \
  tests/engine/test_threads.py::test_thread_safe_decides_whether_calls_may_overlap \
  tests/engine/test_vmap.py::test_the_cotangent_of_an_unbatched_operand_is_summed_in_its_dtype \
  tests/native/test_threads.py # the one left out needs Numba
