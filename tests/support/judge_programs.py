"""Compares Enzyme's derivatives of random programs with differences in 60 digits.

To judge many: PYTHONPATH=tests python -m support.judge_programs FIRST END RESULTS_FILE
It skips the seeds that the file has already, so a run can be resumed. A seed with no verdict there
has crashed.
"""

import collections
import contextlib
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np

from support.enzyme import no_fallback, unchecked, unverified
from support.random_programs import N, Program

# With no fallback, a verdict of "alarm" beside a right unchecked one is a false alarm.
WAYS = {"unchecked": unchecked, "no fallback": no_fallback, "checked": contextlib.nullcontext}


@mpmath.workdps(60)
def _jacobian(program, x, along=None):
    """With `along`, the Jacobian's derivative in that direction."""
    step = mpmath.mpf(10) ** -18

    def slope(f, direction):
        move = step * mpmath.matrix(list(direction))
        return lambda x: (f(x + move) - f(x - move)) / (2 * step)

    f = program.twin if along is None else slope(program.twin, along)
    return np.array(
        [list(slope(f, unit)(mpmath.matrix(list(x)))) for unit in np.eye(N + 1)], float
    ).T


def _verdict(f, x, expected):
    try:
        error = np.abs(np.asarray(f(x)) - expected).max() / max(1, np.abs(expected).max())
    except NotImplementedError as refusal:
        return "refused: " + str(refusal).splitlines()[0].partition("': ")[2]
    except (jax.errors.JaxRuntimeError, ValueError) as failure:
        if "disagrees with its forward mode" not in str(failure):
            raise
        return "alarm"
    return "right" if error < 1e-10 else f"wrong: {error:.1e}"


def judge(seed, with_second_order=None):
    """For each of `WAYS` and each derivative: "right", "refused: ...", "wrong: ..." or "alarm"."""
    program, rng = Program(seed), np.random.default_rng(seed)
    x, (v, w) = rng.uniform(0.2, 1.2, N + 1), rng.normal(size=(2, N + 1))
    op, jacobian = program.op(), _jacobian(program, x)

    def ours(x):
        return jnp.append(*op(x[:N], x[N], steps=2))

    cases = {"vjp": (jax.jacrev(ours), jacobian), "jvp": (jax.jacfwd(ours), jacobian)}
    if with_second_order is None:  # it costs as much again
        with_second_order = seed % 10 < 2 and not program.has_globals
    if with_second_order:
        gradient = jax.grad(lambda x: w @ ours(x))
        cases["hvp"] = (lambda x: jax.jvp(gradient, (x,), (v,))[1], w @ _jacobian(program, x, v))
    verdicts = {way: {} for way in WAYS}
    with unverified():
        for name, (f, expected) in cases.items():
            compiled = jax.jit(f)
            for way, setting in WAYS.items():
                with setting():
                    verdicts[way][name] = _verdict(compiled, x, expected)
    return verdicts


def summary(verdicts):
    kinds = {verdict.partition(":")[0] for verdict in verdicts.values()}
    return next(kind for kind in ("wrong", "alarm", "refused", "right") if kind in kinds)


def _main(first, end, path):
    jax.config.update("jax_enable_x64", True)
    Path(path).touch()
    for seed in range(int(first), int(end)):
        if not re.search(rf"^{seed} ", Path(path).read_text(), re.M):
            with open(path, "a") as file:
                print(f"\n{seed} ", end="", file=file, flush=True)
                verdicts = judge(seed)
                print(*map(summary, verdicts.values()), verdicts["unchecked"], end="", file=file)
    lines = filter(None, Path(path).read_text().splitlines())
    print(list(WAYS), collections.Counter(tuple(line.split()[1:4]) for line in lines))


if __name__ == "__main__":
    _main(*sys.argv[1:])
