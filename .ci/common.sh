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
    "$1/bin/python" quickstart.py
  )
}
