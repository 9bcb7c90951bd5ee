"""Bundles run from C, Dart and Java, against the jitted function called from Python.

`make runtime` builds the programs that this module starts.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work

Program = tuple[Callable[..., jax.Array], list[jax.Array]]
"""A function, and zeros for its arguments."""

_PYTHON = "jit from Python"
_BUILD = Path(__file__).parents[1] / "runtime" / "build"
_PLUGIN = _BUILD / "xla_cpu_pjrt.so"
_JNA = os.environ.get("JNA_JAR", "/usr/share/java/jna.jar")
_CLASSES = f"{_BUILD / 'jaxbind-runtime.jar'}:{_JNA}:{_BUILD / 'java'}"
# Each reads numbers of calls, and answers with the seconds for one.
_CALLERS = {
    OURS: [_BUILD / "call_cost"],
    "Dart": [_BUILD / "call_cost.aot"],
    "Java": ["java", f"-Djna.library.path={_BUILD}", "-cp", _CLASSES, "CallCost"],
}
_KERNELS = """
#include <jaxbind/kernel.h>

JAXBIND_KERNEL(negate) {
  const double* x = call->args[0].data;
  double* y = call->out[0].data;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i) y[i] = -x[i];
  return 0;
}

JAXBIND_KERNEL(smooth) {
  const int64_t n = call->args[0].shape[0];
  const double* u = call->args[0].data;
  double* v = call->out[0].data;
  memcpy(v, u, n * n * sizeof *u);
  for (int64_t row = 1; row < n - 1; ++row)
    for (int64_t i = row * n + 1; i < (row + 1) * n - 1; ++i)
      v[i] = (u[i - n] + u[i + n] + u[i - 1] + u[i + 1]) / 4;
  return 0;
}
"""


def _kernel(name: str) -> Callable[[jax.Array], jax.Array]:
    return jaxbind.bind(getattr(jaxbind.native.compile(_KERNELS), name))


def _scaled_dot() -> Program:
    return lambda x, y, z: jnp.dot(x, y) / z, [jnp.zeros((2, 2)), jnp.zeros((2, 2)), jnp.zeros(())]


def _small_kernel() -> Program:
    return _kernel("negate"), [jnp.zeros(8)]


def _smooth(u: jax.Array) -> jax.Array:
    return u.at[1:-1, 1:-1].set((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4)


def _stencil_loop(*, in_c: bool) -> Program:
    step = _kernel("smooth") if in_c else _smooth
    return lambda u: jax.lax.fori_loop(0, 200, lambda _, u: step(u), u), [jnp.zeros((512, 512))]


def _require_built() -> None:
    built = ["call_cost", "call_cost.aot", "java/CallCost.class", "stress", "bundles/loss.jaxbind"]
    if not all((_BUILD / name).exists() for name in built):
        raise Unavailable("the runtime is not built: run `make runtime`")


def _from_python(program: Callable[[], Program], calls: int) -> Sampler:
    fn, args = program()
    jitted = jax.jit(fn)

    # Not `timed`: jax.block_until_ready would add much to so short a call.
    def sample() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            jitted(*args).block_until_ready()
        return (time.perf_counter() - start) / calls

    return sample


def _from_bundle(language: str, program: Callable[[], Program], calls: int) -> Sampler:
    _require_built()
    fn, args = program()

    def sample() -> float:
        print(calls, file=caller.stdin, flush=True)
        return float(caller.stdout.readline())

    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "program.jaxbind")
        jaxbind.export(fn, *args, path=bundle)
        # It ends when its input does, with this process.
        caller = subprocess.Popen(
            [*_CALLERS[language], _PLUGIN, bundle],
            env={**os.environ, "LD_LIBRARY_PATH": str(_BUILD)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        sample()  # so it has loaded the bundle
    return sample


def _from_four_threads(calls: int = 200_000) -> Sampler:
    """Runs only once, since it takes seconds."""
    _require_built()
    start = time.perf_counter()
    command = [_BUILD / "stress", _PLUGIN, _BUILD / "bundles/loss.jaxbind", str(calls)]
    growth = int(subprocess.check_output(command))
    seconds = time.perf_counter() - start
    print(f"  the heap grew by {growth} bytes in {calls} calls", file=sys.stderr)
    return lambda: seconds / calls


def _work(title: str, program: Callable[[], Program], calls: int, factor: float) -> Work:
    contenders = {name: Contender(partial(_from_bundle, name, program, calls)) for name in _CALLERS}
    contenders[_PYTHON] = Contender(partial(_from_python, program, calls))
    return Work(f"from C: {title}", contenders, [Target(factor, "time", _PYTHON)])


WORKS = [
    _work("dot(x, y) / z, 2 by 2", _scaled_dot, 5000, 1),
    _work("a C kernel on 8 floats", _small_kernel, 5000, 1),
    _work("200 stencil steps in JAX, 512 by 512", partial(_stencil_loop, in_c=False), 1, 1.05),
    _work("200 stencil steps in a C kernel", partial(_stencil_loop, in_c=True), 1, 1.05),
    Work("from C: value and gradient, on 4 threads", {OURS: Contender(_from_four_threads)}),
]
