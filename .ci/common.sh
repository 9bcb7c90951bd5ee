# Functions that the steps share. They run in the checkout and write to $SCRATCH.

# Prints the path of a Python of version $1: the machine's if it has one, else conda-forge's.
find_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    "$candidate" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && return
  done
  [ -d "$SCRATCH/python$1" ] || install_conda "$SCRATCH/python$1" "python=$1" pip
  echo "$SCRATCH/python$1/bin/python"
}

# Installs those of the Debian packages that are missing.
install_debian() {
  local package missing=()
  for package in "$@"; do
    dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  if [ ${#missing[@]} -eq 0 ]; then return; fi
  apt-get update --quiet
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Installs conda-forge's packages into the folder $1. Steps that run side by side take turns.
install_conda() {
  flock "$SCRATCH/conda.lock" micromamba create --yes --quiet -c conda-forge --prefix "$@" >&2
}

# Builds the checkout into .venv, on Python 3.11, with the oldest JAX and optional packages.
install_checkout() {
  if [ -e "$SCRATCH/lower-bounds.txt" ]; then return; fi
  install_frontend
  "$SCRATCH/frontend/bin/python" .ci/lower_bounds.py >"$SCRATCH/lower-bounds.txt"
  PIP_CONSTRAINT="${PIP_CONSTRAINT:-} $SCRATCH/lower-bounds.txt" \
    make install PYTHON="$(find_python 3.11)"
  .venv/bin/pip install --quiet --requirement "$SCRATCH/lower-bounds.txt" # if .venv was there
}

# Makes `make` use a new environment that sees all of .venv. So a step needs no build of its own,
# and what it installs cannot disturb a step that runs beside it.
extend_checkout() {
  install_checkout
  VENV=$(mktemp -d --tmpdir="$SCRATCH")
  export VENV
  .venv/bin/python -m venv --without-pip "$VENV"
  local site=lib/python3.11/site-packages
  echo "import site; site.addsitedir('''$PWD/.venv/$site''')" >"$VENV/$site/checkout.pth"
  touch "$VENV/.installed" "$VENV/.extra-test"
}

install_frontend() {
  if [ -d "$SCRATCH/frontend" ]; then return; fi
  "$(find_python 3.11)" -m venv "$SCRATCH/frontend"
  "$SCRATCH/frontend/bin/pip" install --quiet build packaging
}

# Prints the path of the sdist. Builds start from it, so that they share no object files.
sdist() {
  if [ ! -d "$SCRATCH/sdist" ]; then
    install_frontend
    "$SCRATCH/frontend/bin/python" -m build -qq --sdist --outdir "$SCRATCH/sdist" .
  fi >&2
  echo "$SCRATCH"/sdist/*.tar.gz
}

# Runs the first tutorial with the environment $1, away from the checkout.
run_outside_checkout() {
  local outside
  outside=$(mktemp -d --tmpdir="$SCRATCH")
  sed -n '/^```python$/,/^```$/{/^```/!p}' docs/quickstart.md >"$outside/quickstart.py"
  (
    cd "$outside"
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

# Installs the sdist into the environment $1, and spends little time on optimising.
install_for_few_tests() {
  CXXFLAGS="-O1" "$1/bin/python" -m pip install --quiet --no-compile "$(sdist)[scipy]" pytest
}
