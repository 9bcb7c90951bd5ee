# The extension's tests under AddressSanitizer and UBSan.
source .ci/common.sh

install_checkout
target=$SCRATCH/sanitized
JAXBIND_SANITIZE=1 .venv/bin/pip install --quiet --no-deps --target "$target" "$(sdist)"
grep -q __asan_init "$target"/jaxbind/*.so

# Python is not sanitized, so the runtime is preloaded; it needs libstdc++ to intercept `throw`.
# Python and XLA free little at exit, so leaks have tests of their own.
sanitized() {
  LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
    PYTHONMALLOC=malloc PYTHONPATH=$target .venv/bin/python -P "$@"
}
sanitized -c 'import jaxbind, sys; assert jaxbind.__file__.startswith(sys.argv[1])' "$target"
# Capturing at the level of files would lose the report of a process that dies.
sanitized -m pytest -n 3 --dist worksteal --quick-compile -m extension --capture=sys
