# A wheel and a git URL install and run with only the declared dependencies. newest-jax.sh covers
# the sdist. The git URL installs the last commit, not the working tree.
source .ci/common.sh

venv=$SCRATCH/user
"$(find_python 3.11)" -m venv "$venv"

"$venv/bin/pip" wheel --quiet --no-deps --wheel-dir "$SCRATCH/wheel" "$(sdist)"
"$venv/bin/pip" install --quiet "$(echo "$SCRATCH"/wheel/*.whl)[scipy]"
run_outside_checkout "$venv"

"$venv/bin/pip" uninstall --quiet --yes jaxbind
"$venv/bin/pip" install --quiet "git+file://$PWD"
run_outside_checkout "$venv"
