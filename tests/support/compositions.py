"""Transformations that stack in any order, and a comparison of the result with the twin's.

Each step maps a `Program` to a `Program`. Steps are listed outermost first, as they are written in
code: `(jvp, vmap)` is the `jvp` of a `vmap`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support import zoo
from support.ops import assert_trees_close, random_array


@dataclasses.dataclass(frozen=True)
class Program:
    """A function from arrays to a list of arrays."""

    f: Callable
    inputs: tuple
    fixed: int  # this many leading inputs have no derivative
    linear: int  # it is jointly linear in this many trailing inputs
    rows: int = 1  # the length of the latest vmap: support.own_batching needs the next to be longer

    @property
    def outputs(self):
        return tuple(jax.eval_shape(self.f, *self.inputs))

    def given(self, leading):
        return functools.partial(self.f, *leading)

    def split(self, args):
        """The fixed inputs, the other inputs, and whatever follows them."""
        n = len(self.inputs)
        return args[: self.fixed], args[self.fixed : n], args[n:]


def jit(p):
    return dataclasses.replace(p, f=jax.jit(p.f))


def checkpoint(p):
    return dataclasses.replace(p, f=jax.checkpoint(p.f))


def cond(p):
    def f(*args):
        return lax.cond(jnp.array(False), lambda *a: [-y for y in p.f(*a)], p.f, *args)

    return dataclasses.replace(p, f=f)


def scan(p):
    """The last input changes with each step and the others are constants of the loop."""

    def f(*args):
        return lax.map(p.given(args[:-1]), args[-1])

    return dataclasses.replace(p, f=f, inputs=(*p.inputs[:-1], _with_axis(p.inputs[-1], 0, 2)))


def vmap_over(*in_axes, out_axes=0):
    """`in_axes` repeats from the last input backwards, and wraps round an input's rank."""

    def vmap(p):
        rows = p.rows + 1
        wanted = (in_axes * len(p.inputs))[-len(p.inputs) :]
        if all(axis is None for axis in wanted):
            wanted = (0, *wanted[1:])
        axes = tuple(
            None if axis is None else axis % (a.ndim + 1)
            for a, axis in zip(p.inputs, wanted, strict=True)
        )
        inputs = tuple(_with_axis(a, axis, rows) for a, axis in zip(p.inputs, axes, strict=True))
        return dataclasses.replace(p, f=jax.vmap(p.f, axes, out_axes), inputs=inputs, rows=rows)

    vmap.__name__ = f"vmap[{','.join(map(str, in_axes))}]"
    return vmap


vmap = vmap_over(0)


def jvp(p):
    def f(*args):
        fixed, primals, tangents = p.split(args)
        return jax.jvp(p.given(fixed), primals, tangents)[1]

    return _linear_in(p.inputs[p.fixed :], f, p)


def linearize(p):
    def f(*args):
        fixed, primals, tangents = p.split(args)
        return jax.linearize(p.given(fixed), *primals)[1](*tangents)

    return _linear_in(p.inputs[p.fixed :], f, p)


def vjp(p):
    def f(*args):
        fixed, primals, cotangents = p.split(args)
        return list(jax.vjp(p.given(fixed), *primals)[1](list(cotangents)))

    return _linear_in(p.outputs, f, p)


def transpose(p):
    assert p.linear, "only a linear program has a transpose"
    n = len(p.inputs) - p.linear

    def f(*args):
        return list(jax.linear_transpose(p.given(args[:n]), *p.inputs[n:])(list(args[n:])))

    return _linear_in(p.outputs, f, dataclasses.replace(p, inputs=p.inputs[:n]))


def grad(p):
    """Of a loss that is not linear, so that the next derivative is not zero."""

    def loss(*args):
        return sum(jnp.sum(jnp.sin(y.real + 2 * y.imag)) for y in p.f(*args))

    gradient = jax.grad(loss, range(p.fixed, len(p.inputs)))
    return dataclasses.replace(p, f=lambda *args: list(gradient(*args)), linear=0)


def jacfwd(p):
    return _jacobian(jax.jacfwd, p, basis=p.inputs[p.fixed :])


def jacrev(p):
    return _jacobian(jax.jacrev, p, basis=p.outputs)


def name_of(steps):
    return "-".join(step.__name__ for step in steps)


def compose(specimen, f, steps):
    n = len(specimen.inputs) - specimen.fixed
    linear = {"linear": n, "multilinear": 1, "nonlinear": 0}[specimen.kind]
    program = Program(f, specimen.inputs, specimen.fixed, linear)
    for step in reversed(steps):
        program = step(program)
    return program


def assert_matches_twin(specimen, steps, ops=None, eager=False):
    """Compare `ops`, a dict by label, with the twin. By default: both kinds of batching."""
    ops = ops or {"sequential": zoo.bind(specimen), "own batching": zoo.bind(specimen, True)}
    twin = compose(specimen, specimen.twin, steps)
    programs = {label: compose(specimen, op, steps) for label, op in ops.items()}
    rng = np.random.default_rng(0)
    args = [random_array(rng, a.shape, a.dtype) for a in twin.inputs]

    def run_all(*args):
        return twin.f(*args), {label: p.f(*args) for label, p in programs.items()}

    # One program for all of them: compiling is most of a test's time.
    expected, results = (run_all if eager else jax.jit(run_all))(*args)
    for label, result in results.items():
        try:
            assert_trees_close(result, expected, tolerance=1e-9)
        except AssertionError as error:
            error.add_note(f"in {name_of(steps)} of {specimen}, {label}")
            raise


def _with_axis(a, axis, length):
    shape = a.shape if axis is None else (*a.shape[:axis], length, *a.shape[axis:])
    return jax.ShapeDtypeStruct(shape, a.dtype)


def _linear_in(extra, f, p):
    return dataclasses.replace(p, f=f, inputs=p.inputs + extra, linear=len(extra))


def _jacobian(mode, p, basis):
    jacobian = mode(p.f, tuple(range(p.fixed, len(p.inputs))))
    rows = sum(math.prod(a.shape) for a in basis)
    return dataclasses.replace(p, f=lambda *a: jax.tree.leaves(jacobian(*a)), linear=0, rows=rows)
