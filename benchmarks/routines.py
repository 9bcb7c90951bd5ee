"""Routines with their own signature: what jaxbind adds to the routine's own time."""

import ctypes
import importlib
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks import workloads
from benchmarks.harness import OURS, PEER, Contender, Sampler, Target, Unavailable, Work, timed
from benchmarks.native import CORES, kernels

FORTRAN = Path(__file__).with_name("routines.f90")
SCALAR = """
#include <math.h>
double wave(double x) { return exp(-x / 10) * j0(x); }
"""
LOOP = """
double wave(double x);
void loop(long n, const double* x, double* y) { for (long i = 0; i < n; ++i) y[i] = wave(x[i]); }
"""
STATEFUL = """
#include <stdlib.h>
double table[WORDS];
void fill(void) { for (int i = 0; i < WORDS; ++i) table[i] = -1; }
void negate(int n, const double x[n], double y[n]) {
  if (x[0] < -1) exit(1);
  for (int i = 0; i < n; ++i) y[i] = table[i] * x[i];
}
"""
WORDS, ROWS = 2**13, 100
LARGE, UPDATES, POINTS = 64 * 2**20 // 8, 10, 1_000_000
KERNEL, ALONE, PLAIN, BUDGET = "JAXBIND_KERNEL", "the routine alone", "C loop", "budget"


def _fortran() -> Path:
    if not shutil.which("gfortran"):
        raise Unavailable("gfortran is not installed")
    return FORTRAN


def _small(code: Any) -> Sampler:
    return workloads.jitted_loop(jaxbind.linear(code, transpose=code))


def _small_with_f2py() -> Sampler:
    """Built by hand, since `f2py -c` needs Meson or distutils."""
    from numpy import f2py

    include = Path(f2py.get_include())
    headers = [f"-I{each}" for each in (include, np.get_include(), sysconfig.get_path("include"))]
    sources = [_fortran(), "wrappedmodule.c", include / "fortranobject.c"]
    with tempfile.TemporaryDirectory() as folder:
        for command in (
            [sys.executable, "-m", "numpy.f2py", "--quiet", "--lower", "-m", "wrapped", FORTRAN],
            ["gfortran", "-O3", "-shared", "-fPIC", *headers, *sources, "-o", "wrapped.so"],
        ):
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        sys.path.append(folder)
        negate = importlib.import_module("wrapped").negate

    def host(out: list[np.ndarray], args: list[np.ndarray], kwargs_dump: object) -> None:
        out[0][()] = negate(args[0])

    return workloads.jitted_loop(workloads.with_buffer_api(host))


def _in_place() -> Sampler:
    """The array is donated. Otherwise XLA copies it once, before the loop."""
    op = jaxbind.bind(jaxbind.native.routine(_fortran(), "negate_in_place"))
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, UPDATES, lambda i, x: op(x), x), donate_argnums=0)
    state = [jnp.ones(LARGE)]

    def advance() -> list[jax.Array]:
        state[0] = loop(state[0])
        return state

    return timed(advance, units=UPDATES)


def _in_place_alone() -> Sampler:
    negate = ctypes.CDLL(jaxbind.native.compile(_fortran())._path).negate_in_place_
    # XLA's memory, as above: NumPy asks for huge pages.
    x, n = jnp.ones(LARGE).block_until_ready(), ctypes.byref(ctypes.c_int(LARGE))
    return timed(lambda: negate(n, ctypes.c_void_p(x.unsafe_buffer_pointer())), calls=UPDATES)


def _stateful(name: str, **options: Any) -> Any:
    return jaxbind.native.routine(STATEFUL, name, flags=[f"-DWORDS={WORDS}"], **options)


def _stopping_rows(x: float) -> Sampler:
    """Each row below -1 stops, and the library then starts afresh and runs its setup."""
    warnings.simplefilter("ignore", jaxbind.FailedCallWarning)
    op = jaxbind.bind(_stateful("negate", setup=_stateful("fill")), on_error="nan")
    return timed(jax.jit(jax.vmap(op)), jnp.full((ROWS, 8), x), units=ROWS)


def _elementwise() -> Sampler:
    op = jaxbind.elementwise(jaxbind.native.routine(SCALAR, "wave"), thread_safe=True)
    return timed(jax.jit(op), jnp.linspace(0, 50, POINTS))


def _plain_loop() -> Sampler:
    loop = ctypes.CDLL(jaxbind.native.compile(SCALAR + LOOP)._path).loop
    x, y = np.linspace(0, 50, POINTS), np.empty(POINTS)
    return timed(lambda: loop(ctypes.c_long(POINTS), x.ctypes, y.ctypes))


def _cached(source: Callable[[], str], name: str) -> Contender:
    """The harness drops the first sample, which fills the cache."""

    def sample() -> float:
        code = (
            "import time, jaxbind; from pathlib import Path; start = time.perf_counter(); "
            f"jaxbind.native.routine({source()}, {name!r}); print(time.perf_counter() - start)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    return Contender(lambda: sample)


WORKS = [
    Work(
        "Fortran routine, 8 floats, in a jitted loop; JAXbind 1.3.1 calls f2py",
        {
            OURS: Contender(lambda: _small(jaxbind.native.routine(_fortran(), "negate"))),
            KERNEL: Contender(lambda: _small(kernels().negate)),
            PEER: Contender(_small_with_f2py),
        },
        [Target(1.15, "time", KERNEL), Target(8, "speed", PEER)],
        is_small=True,
    ),
    Work(
        "routine with 64 KiB of variables and fresh=True, 8 floats, in a jitted loop",
        {
            OURS: Contender(
                lambda: _small(_stateful("negate", setup=_stateful("fill"), fresh=True))
            ),
            "without fresh": Contender(
                lambda: _small(_stateful("negate", setup=_stateful("fill")))
            ),
        },
    ),
    Work(
        "a row of that routine that stops, with the restart and the setup",
        {
            OURS: Contender(lambda: _stopping_rows(-2.0)),
            "a row that succeeds": Contender(lambda: _stopping_rows(1.0)),
        },
    ),
    Work(
        "inout array of 64 MiB, in a jitted loop",
        {OURS: Contender(_in_place), ALONE: Contender(_in_place_alone)},
        [Target(1.1, "time", ALONE)],
    ),
    Work(
        f"scalar C function on a million points, on {CORES} cores",
        {OURS: Contender(_elementwise), PLAIN: Contender(_plain_loop)},
        [Target(0.85 * CORES, "speed", PLAIN)],
    ),
    *(
        Work(
            f"routine(...) in a new process, cached, {language}",
            {OURS: contender, BUDGET: Contender(lambda: lambda: 0.3)},
            [Target(1, "time", BUDGET)],
        )
        for language, contender in {
            "C": _cached(lambda: repr(SCALAR), "wave"),
            "Fortran": _cached(lambda: f"Path({str(_fortran())!r})", "negate"),
        }.items()
    ),
]
