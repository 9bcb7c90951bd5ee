# csrc compiles for macOS on arm64, against the system headers that Zig ships. Nothing is linked.
source .ci/common.sh

python=$(find_python 3.11) site=$SCRATCH/macos
"$python" -m pip install --quiet --no-compile --target "$SCRATCH/zig" ziglang
install_foreign "$site" --platform macosx_14_0_arm64 --no-deps --no-compile jaxlib==0.10.2 numpy pybind11
python_headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
ZIG_GLOBAL_CACHE_DIR=$SCRATCH/zig-cache compile_csrc "$site/objects" "$python_headers" "$site" \
  "$SCRATCH/zig/ziglang/zig" c++ -target aarch64-macos -O0 -g0 -fno-sanitize=undefined
