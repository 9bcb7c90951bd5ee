"""The cost of the function API: returning and in-place functions, and `elementwise`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks import workloads
from benchmarks.harness import OURS, PEER, Contender, Sampler, Target, Work, timed

_POINTS = 100_000


def _in_a_loop(make_op: Callable[[], workloads.Op]) -> Contender:
    return Contender(lambda: workloads.jitted_loop(make_op()))


def _negate(x: np.ndarray) -> np.ndarray:
    return np.negative(x)


def _negate_in_place(x: np.ndarray, out: np.ndarray) -> None:
    np.negative(x, out=out)


def _bessel(is_bound: bool) -> Sampler:
    import scipy.special

    x = np.linspace(0, 20, _POINTS)
    if not is_bound:
        return timed(scipy.special.jv, 1.5, x)
    jv = jaxbind.elementwise(scipy.special.jv)
    return timed(jax.jit(jax.vmap(jv, (None, 0))), jnp.asarray(1.5), jnp.asarray(x))


WORKS = [
    Work(
        "a returning function on 8 floats, in a jitted loop",
        {
            OURS: _in_a_loop(lambda: jaxbind.bind(_negate)),
            PEER: _in_a_loop(workloads.with_buffer_api),
            "pure_callback": _in_a_loop(workloads.with_pure_callback),
        },
        [Target(1.5, "speed", PEER), Target(30, "speed", "pure_callback")],
        is_small=True,
    ),
    Work(
        "the same with inplace=True",
        {
            OURS: _in_a_loop(lambda: jaxbind.bind(_negate_in_place, inplace=True)),
            "buffer API": _in_a_loop(workloads.with_buffer_api),
        },
        [Target(1.15, "time", "buffer API")],
    ),
    Work(
        "vmap of elementwise(jv) over 100,000 points",
        {OURS: Contender(lambda: _bessel(True)), "SciPy": Contender(lambda: _bessel(False))},
        [Target(1.1, "time", "SciPy")],
    ),
]
