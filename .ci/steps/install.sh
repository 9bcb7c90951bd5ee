# The manylinux wheel and a git URL install and run with only the declared dependencies.
# newest-jax.sh covers the sdist. The git URL installs the last commit, not the working tree.
source .ci/common.sh

venv=$SCRATCH/user
"$(find_python 3.11)" -m venv "$venv"

make wheel PYTHON="$(find_python 3.11)" DIST="$SCRATCH/wheel"
wheel=$(echo "$SCRATCH"/wheel/*manylinux*.whl)
PATH=$venv/bin pip install --quiet --only-binary :all: "${wheel}[scipy]" # with no compiler
run_outside_checkout "$venv"

"$venv/bin/pip" uninstall --quiet --yes jaxbind
# The wheel has shown that the usual build works. This quicker one shows that git has every file.
CXXFLAGS="-O1 -g0" "$venv/bin/pip" install --quiet "git+file://$PWD"
run_outside_checkout "$venv"
