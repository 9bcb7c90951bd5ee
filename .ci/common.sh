# Functions that the steps share. They run in the checkout and write to $SCRATCH.

# Prints the path of a Python of version $1: the machine's if it has one, else conda-forge's.
find_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    "$candidate" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && return
  done
  [ -d "$SCRATCH/python$1" ] ||
    micromamba create --yes --quiet --prefix "$SCRATCH/python$1" -c conda-forge "python=$1" pip >&2
  echo "$SCRATCH/python$1/bin/python"
}

# Builds the checkout into .venv, on Python 3.11.
install_checkout() {
  make install PYTHON="$(find_python 3.11)"
}

# Prints the path of the sdist. Builds start from it, so that they share no object files.
sdist() {
  if [ ! -d "$SCRATCH/sdist" ]; then
    "$(find_python 3.11)" -m venv "$SCRATCH/frontend"
    "$SCRATCH/frontend/bin/pip" install --quiet build
    "$SCRATCH/frontend/bin/python" -m build -qq --sdist --outdir "$SCRATCH/sdist" .
  fi >&2
  echo "$SCRATCH"/sdist/*.tar.gz
}

# Runs the first tutorial with the environment $1, away from the checkout.
run_outside_checkout() {
  mkdir -p "$SCRATCH/outside"
  sed -n '/^```python$/,/^```$/{/^```/!p}' docs/quickstart.md >"$SCRATCH/outside/quickstart.py"
  (
    cd "$SCRATCH/outside"
    "$1/bin/python" -c 'import jaxbind, sys; assert jaxbind.__file__.startswith(sys.prefix)'
    PATH=$1/bin python quickstart.py # with no compiler
  )
}

# Installs another platform's wheels into the folder $1. pip's --platform and the packages follow.
install_foreign() {
  "$(find_python 3.11)" -m pip install --quiet --only-binary :all: --upgrade --target "$@"
}

# Compiles csrc into the folder $1, with Python's headers in $2, and those of jaxlib, NumPy and
# pybind11 among the packages in $3. The compiler and its flags follow.
compile_csrc() {
  local objects=$1 python_headers=$2 site=$3 source
  shift 3
  mkdir -p "$objects"
  for source in $(find csrc -name "*.cc"); do echo "$source -o $objects/${source//\//-}.o"; done |
    xargs --max-procs 2 -L 1 "$@" -c -std=c++17 -fPIC -fvisibility=hidden -Wall -Wextra -Werror \
      -I csrc -I jaxbind/include -isystem "$python_headers" -isystem "$site/jaxlib/include" \
      -isystem "$site/numpy/_core/include" -isystem "$site/pybind11/include"
}
