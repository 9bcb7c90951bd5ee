# The manylinux wheel installs and runs with only the declared dependencies. It is built from a
# clone of the last commit, which also shows that git has every file that a git URL would need.
source .ci/common.sh

venv=$SCRATCH/user
"$(find_python 3.11)" -m venv "$venv"

git clone --quiet . "$SCRATCH/clone"
make -C "$SCRATCH/clone" wheel PYTHON="$(find_python 3.11)" DIST="$SCRATCH/wheel"
wheel=$(echo "$SCRATCH"/wheel/*manylinux*.whl)
PATH=$venv/bin pip install --quiet --only-binary :all: "${wheel}[scipy]" # with no compiler
run_outside_checkout "$venv"
