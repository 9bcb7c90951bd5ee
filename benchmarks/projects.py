"""Real projects: building from a large folder, and a Python callback inside a Fortran solver."""

import atexit
import ctypes.util
import functools
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work

FILES, REACHED, FUNCTIONS = 250, 10, 6
COMPILER, BUDGET, SCIPY = "cc on those files", "budget", "scipy.optimize.fsolve"
# With six of these, a file has about 90 lines.
FUNCTION = """
/* A short series and a relaxation, as a stand-in for numerical code. */
double term_{file}_{k}(double x) {{
  double a[40], sum = 0;
  for (int i = 0; i < 40; ++i) a[i] = sin({k} + i * x) / (1 + i * i);
  for (int sweep = 0; sweep < {k} + 3; ++sweep) {{
    for (int i = 1; i < 39; ++i) a[i] += 0.1 * (a[i - 1] - 2 * a[i] + a[i + 1]);
    if (fabs(a[20]) < 1e-9 * {file}) break;
  }}
  for (int i = 0; i < 40; ++i) sum += a[i] * exp(-x * i);
  return sum;
}}
"""
BIND = """
import sys, time, jaxbind
from pathlib import Path
start = time.perf_counter()
jaxbind.native.routine(Path(sys.argv[1]), "stage_0")
print(time.perf_counter() - start)
"""
HYBRD1 = """
interface
  subroutine hybrd1(fcn, n, x, fvec, tol, info, wa, lwa)
    integer n, info, lwa
    double precision x(n), fvec(n), tol, wa(lwa)
    external fcn
  end subroutine
end interface
"""
A, SOLVES = np.linspace(1, 9, 8), 50

_caches: list[Path] = []


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="jaxbind-benchmark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _project() -> Path:
    """Each file calls the next, in chains of `REACHED` files."""
    folder = _temporary_folder()
    prototypes = "".join(f"double stage_{i}(double x);\n" for i in range(FILES))
    (folder / "model.h").write_text(f"#include <math.h>\n{prototypes}")
    for i in range(FILES):
        functions = "".join(FUNCTION.format(file=i, k=k) for k in range(FUNCTIONS))
        calls = [f"term_{i}_{k}(x)" for k in range(FUNCTIONS)]
        calls += [f"stage_{i + 1}(x)"] * ((i + 1) % REACHED > 0)
        stage = f"double stage_{i}(double x) {{ return {' + '.join(calls)}; }}\n"
        (folder / f"stage_{i}.c").write_text(f'#include "model.h"\n{functions}{stage}')
    return folder


def _seconds_to_bind(cache: Path) -> float:
    env = {**os.environ, "JAXBIND_CACHE_DIR": str(cache)}
    return float(subprocess.check_output([sys.executable, "-c", BIND, _project()], env=env))


def _first_build() -> Sampler:
    def samples() -> Iterator[float]:
        yield math.inf  # the harness drops this one, and a new process has nothing to warm up
        while True:
            _caches.append(_temporary_folder())
            yield _seconds_to_bind(_caches[-1])

    return samples().__next__


def _compiler_alone() -> float:
    start = time.perf_counter()
    for i in range(REACHED):
        command = ["cc", "-O3", "-fPIC", "-c", f"stage_{i}.c", "-o", os.devnull]
        subprocess.run(command, cwd=_project(), check=True)
    return time.perf_counter() - start


def _cached() -> Sampler:
    """The harness drops the first sample, which fills the cache unless a first build has."""
    return functools.partial(_seconds_to_bind, _caches[-1] if _caches else _temporary_folder())


def _per_callback(solve_all: Callable[[Callable[..., np.ndarray]], object]) -> Sampler:
    """Seconds for each call of the callback, including the solver's own work."""
    calls = [0]

    def residual(x: np.ndarray, a: np.ndarray) -> np.ndarray:
        calls[0] += 1
        return x**3 - a

    def sample() -> float:
        calls[0], start = 0, time.perf_counter()
        jax.block_until_ready(solve_all(residual))
        return (time.perf_counter() - start) / calls[0]

    return sample


def _our_callback() -> Sampler:
    if not (shutil.which("gfortran") and ctypes.util.find_library("minpack")):
        raise Unavailable("gfortran or MINPACK is not installed")
    parameters = {
        "fcn": "subroutine fcn(n, x, fvec, iflag); double precision x(n), fvec(n); end",
        **{"x": "inout", "tol, fcn.x": "in", "fcn.fvec": "out", "info": "status != 1"},
        **{"fvec, wa, fcn.iflag": "scratch", "lwa": "= n*(3*n + 13)/2"},
    }
    hybrd1 = jaxbind.native.routine(HYBRD1, "hybrd1", parameters=parameters, libraries=["minpack"])
    solve = jax.jit(jaxbind.bind(hybrd1), static_argnames="fcn")
    x0, a = jax.numpy.ones(A.size), jax.numpy.asarray(A)
    return _per_callback(lambda f: [solve(x0, 1e-8, a, fcn=f) for _ in range(SOLVES)])


def _scipys_callback() -> Sampler:
    from scipy.optimize import fsolve

    x0 = np.ones(A.size)
    return _per_callback(lambda f: [fsolve(f, x0, (A,), xtol=1e-8) for _ in range(SOLVES)])


WORKS = [
    Work(
        f"first build of a routine that reaches {REACHED} of {FILES} C files",
        {
            OURS: Contender(_first_build),
            COMPILER: Contender(lambda: _compiler_alone),
        },
        [Target(3, "time", COMPILER)],
    ),
    Work(
        "the same in a new process, cached",
        {OURS: Contender(_cached), BUDGET: Contender(lambda: lambda: 0.5)},
        [Target(1, "time", BUDGET)],
    ),
    Work(
        "Python callback on 8 floats, inside MINPACK's hybrd",
        {OURS: Contender(_our_callback), SCIPY: Contender(_scipys_callback)},
        [Target(1.2, "time", SCIPY)],
    ),
]
