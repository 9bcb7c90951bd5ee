"""An op beside a built-in primitive or the bare function: eagerly, in gradients, on all cores."""

import functools
import sysconfig
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad

import jaxbind
from benchmarks import workloads
from benchmarks.harness import OURS, Contender, Sampler, Target, Work, clock, timed
from benchmarks.native import CORES

_LEAVES = {f"leaf {i}": np.ones(8) for i in range(20)}


def _sine_vjp(args: Any, out: np.ndarray, cotangent: np.ndarray) -> tuple[np.ndarray]:
    return (np.cos(args[0]) * cotangent,)


def _sine() -> workloads.Op:
    return jaxbind.bind(np.sin, vjp=_sine_vjp)


def _bare_primitive() -> workloads.Op:
    """The least that a primitive's public rules can do. `jnp.sin` has a quicker, private rule."""
    sine, product = Primitive("sine"), Primitive("product")
    sine.def_impl(jnp.sin)
    product.def_impl(jax.jit(lambda x, t: jnp.cos(x) * t))
    product.def_abstract_eval(lambda x, t: t)
    ad.primitive_jvps[sine] = lambda x, t: (sine.bind(*x), product.bind(*x, *t))
    ad.primitive_transposes[product] = lambda cotangent, x, _: [None, product.bind(x, cotangent)]
    return sine.bind


def _repeated(f: Callable[..., Any], *args: Any, calls: int) -> Sampler:
    """Waits only at the end, so that the waiting does not dilute the ratio."""

    def sample() -> float:
        start = clock()
        for _ in range(calls):
            result = f(*args)
        jax.block_until_ready(result)
        return (clock() - start) / calls

    return sample


def _eager(make: Callable[[], Any], argument: Any, calls: int = 3000) -> Contender:
    return Contender(lambda: _repeated(make(), jax.tree.map(jnp.asarray, argument), calls=calls))


def _negate_leaves(tree: dict[str, Any]) -> dict[str, Any]:
    return {name: -leaf for name, leaf in tree.items()}


def _gradient(op: workloads.Op) -> workloads.Op:
    return jax.grad(lambda x: op(x).sum())


def _gradient_steps() -> Sampler:
    return workloads.jitted_loop(_gradient(_sine()))


def _bare_rules() -> Sampler:
    def step(x: np.ndarray, cotangent: np.ndarray) -> Any:
        return _sine_vjp((x,), np.sin(x), cotangent)

    return _repeated(step, np.ones(8), np.ones(8), calls=10_000)


def _singular_values(x: np.ndarray) -> np.ndarray:
    return np.linalg.svd(x).S


def _holds_the_gil(x: np.ndarray) -> np.ndarray:
    return x[0] + sum(i * i for i in range(2000))


def _rows(f: Callable[..., Any], thread_safe: bool) -> Contender:
    def prepare() -> Sampler:
        op = jaxbind.bind(
            f, out=lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), thread_safe=thread_safe
        )
        rows = np.random.default_rng(0).normal(size=(64 * CORES, 64, 64))
        return timed(jax.jit(jax.vmap(op)), jnp.asarray(rows))

    return Contender(prepare, {"OPENBLAS_NUM_THREADS": "1"})


def _look_ups(size: int, in_a_scan: bool) -> Contender:
    def prepare() -> Sampler:
        op = jaxbind.bind(lambda table, i: table[i], out=jax.ShapeDtypeStruct((), float))

        def scan(table: jax.Array, indices: jax.Array) -> jax.Array:
            return jax.lax.map(lambda i: op(table, i), indices)

        program = jax.jit(scan if in_a_scan else jax.vmap(op, (None, 0)))
        return timed(program, jnp.ones(size // 8), jnp.arange(10_000) % 8, units=10_000)

    return Contender(prepare)


_HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")
_LARGE = functools.partial(np.ones, 64 * 2**20 // 8)

WORKS = [
    Work(
        "an eager call",
        {
            OURS: _eager(_sine, np.ones(8)),
            "under jit": _eager(lambda: jax.jit(_sine()), np.ones(8)),
            "jnp.sin": _eager(lambda: jnp.sin, np.ones(8)),
        },
        [Target(1.05, "time", "under jit"), Target(1.4, "time", "jnp.sin")],
        is_small=True,
    ),
    Work(
        "an eager call on a dict of 20 leaves",
        {
            OURS: _eager(lambda: jaxbind.bind(_negate_leaves), _LEAVES, 500),
            "jit": _eager(lambda: jax.jit(_negate_leaves), _LEAVES, 500),
            "the function": Contender(lambda: _repeated(_negate_leaves, _LEAVES, calls=500)),
        },
        [Target(1.3, "time", "jit")],
        is_small=True,
    ),
    Work(
        "grad without jit",
        {
            OURS: _eager(lambda: _gradient(_sine()), np.ones(8), 50),
            "jnp.sin": _eager(lambda: _gradient(jnp.sin), np.ones(8), 50),
            "a bare primitive": _eager(lambda: _gradient(_bare_primitive()), np.ones(8), 50),
        },
        [Target(1.3, "time", "jnp.sin")],
        is_small=True,
    ),
    Work(
        "a gradient step in a jitted loop",
        {OURS: Contender(_gradient_steps), "bare f and vjp": Contender(_bare_rules)},
        [Target(2, "time", "bare f and vjp")],
        is_small=True,
    ),
    Work(
        "a function that returns 64 MiB",
        {
            OURS: Contender(lambda: workloads.large_array(jaxbind.bind(np.negative))),
            "the function": Contender(lambda: timed(np.negative, _LARGE())),
        },
        [Target(2.7, "time", "the function")],
    ),
    *(
        Work(
            f"a look-up in a table of 64 MiB, for each {unit}",
            {OURS: _look_ups(64 * 2**20, in_a_scan), "one of 64 bytes": _look_ups(64, in_a_scan)},
            [Target(1.5, "time", "one of 64 bytes")],
        )
        for unit, in_a_scan in (("row", False), ("step of a scan", True))
    ),
    Work(
        f"Python rows that release the GIL, on {CORES} cores",
        {OURS: _rows(_singular_values, True), "one core": _rows(_singular_values, False)},
        [Target(0.85 * CORES, "speed", "one core")],
    ),
    Work(
        "Python rows that hold the GIL, with thread_safe=True",
        {OURS: _rows(_holds_the_gil, True), "one core": _rows(_holds_the_gil, False)},
        [
            Target(1.05, "time", "one core")
            if _HAS_GIL
            else Target(0.8 * CORES, "speed", "one core")
        ],
    ),
]
