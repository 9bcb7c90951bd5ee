# GitHub's workflows cannot run here. They are well-formed, and select the wheels that we mean.
source .ci/common.sh

tools=$SCRATCH/workflow-tools
install_conda "$tools" actionlint
"$tools/bin/actionlint" .github/workflows/*.yml

"$(find_python 3.11)" -m venv "$tools/venv"
"$tools/venv/bin/pip" install --quiet "$(grep -o 'cibuildwheel==[0-9.]*' .github/workflows/wheels.yml)"
for target in linux:x86_64:manylinux linux:aarch64:manylinux macos:arm64:macosx; do
  IFS=: read -r platform arch tag <<<"$target"
  diff <("$tools/venv/bin/cibuildwheel" --print-build-identifiers --platform "$platform" --archs "$arch") \
    <(printf "%s-${tag}_$arch\n" cp311 cp312 cp313 cp314 cp314t cp315 cp315t)
done
