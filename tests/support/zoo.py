"""One op of each kind, with rules written in NumPy and a twin that JAX differentiates itself."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from support.ops import random_array
from support.own_batching import abstract_function, host_function


@dataclasses.dataclass(frozen=True)
class Specimen:
    """`f` and the rules take the host function's arguments and return its outputs."""

    name: str
    kind: str  # "linear", "multilinear" or "nonlinear"
    inputs: tuple
    twin: Callable
    f: Callable
    rules: tuple  # (transpose,), one transpose for each argument, or (jvp, vjp)
    fixed: int = 0

    def __str__(self):
        return self.name

    @property
    def is_real(self):
        arrays = [*self.inputs, *jax.eval_shape(self.twin, *self.inputs)]
        return all(a.dtype.kind != "c" for a in arrays)


@functools.cache
def bind(specimen, own_batching=False):
    f = host_function(specimen.f)
    abstract = abstract_function(specimen.f, len(specimen.inputs))
    rules = tuple(rule and host_function(rule) for rule in specimen.rules)
    abstracts = tuple(rule and abstract_function(rule) for rule in specimen.rules)
    options = {"first_n_args_fixed": specimen.fixed, "func_can_batch": own_batching}
    if specimen.kind == "nonlinear":
        return jaxbind.get_nonlinear_call(f, rules, abstract, abstracts[1], **options)
    if specimen.kind == "linear":
        return jaxbind.get_linear_call(f, rules[0], abstract, abstracts[0], **options)
    return jaxbind.get_linear_call(f, rules, abstract, abstracts, **options)


def _array(*shape, dtype=np.float64):
    return jax.ShapeDtypeStruct(shape, dtype)


_rng = np.random.default_rng(0)
_TENSOR = random_array(_rng, (2, 2, 3))
_COMPLEX = random_array(_rng, (2, 3), np.complex128)
_DFT = np.fft.rfft(np.eye(4), axis=0)

raise_rank = Specimen(
    "raise_rank",
    "linear",
    inputs=(_array(3),),
    twin=lambda x: [jnp.matmul(_TENSOR, x)],
    f=lambda x: [_TENSOR @ x],
    rules=(lambda c: [np.tensordot(c, _TENSOR)],),
)
rfft = Specimen(
    "rfft",
    "linear",
    inputs=(_array(4),),
    twin=lambda x: [jnp.fft.rfft(x)],
    f=lambda x: [np.fft.rfft(x)],
    rules=(lambda c: [(c @ _DFT).real],),
)
complex_to_real = Specimen(
    "complex_to_real",
    "linear",
    inputs=(_array(3, dtype=np.complex128),),
    twin=lambda z: [jnp.matmul(_COMPLEX, z).real],
    f=lambda z: [(_COMPLEX @ z).real],
    rules=(lambda c: [c @ _COMPLEX],),
)
weighted_sum = Specimen(
    "weighted_sum",
    "linear",
    inputs=(_array(3), _array(3), _array()),
    fixed=1,
    twin=lambda w, x, s: [w * x + s, jnp.sum(x) - 2 * s],
    f=lambda w, x, s: [w * x + s, np.sum(x) - 2 * s],
    rules=(lambda w, c, d: [w * c + d, np.sum(c) - 2 * d],),
)
matvec = Specimen(
    "matvec",
    "multilinear",
    inputs=(_array(2, 3), _array(3)),
    twin=lambda a, x: [a @ x],
    f=lambda a, x: [a @ x],
    rules=(lambda x, c: [np.outer(c, x)], lambda a, c: [c @ a]),
)
trilinear = Specimen(
    "trilinear",
    "multilinear",
    inputs=(
        _array(2, dtype=np.int32),
        _array(2, dtype=np.complex128),
        _array(2),
        _array(dtype=np.complex128),
    ),
    fixed=1,
    twin=lambda n, x, y, s: [n * x * y * s, jnp.sum(x * y) * s],
    f=lambda n, x, y, s: [n * x * y * s, np.sum(x * y) * s],
    rules=(
        None,
        lambda n, y, s, c, d: [(n * c + d) * y * s],
        lambda n, x, s, c, d: [((n * c + d) * x * s).real],
        lambda n, x, y, c, d: [np.sum((n * c + d) * x * y)],
    ),
)
power = Specimen(
    "power",
    "nonlinear",
    inputs=(_array(dtype=np.int32), _array(3), _array(3)),
    fixed=1,
    twin=lambda n, x, y: [x * jnp.exp(y) ** n, jnp.sum(jnp.sin(x))],
    f=lambda n, x, y: [x * np.exp(n * y), np.sum(np.sin(x))],
    rules=(
        lambda n, x, y, dx, dy: [(dx + n * x * dy) * np.exp(n * y), np.cos(x) @ dx],
        lambda n, x, y, c, d: [c * np.exp(n * y) + d * np.cos(x), c * n * x * np.exp(n * y)],
    ),
)
phase_and_norm = Specimen(
    "phase_and_norm",
    "nonlinear",
    inputs=(_array(3), _array(2, dtype=np.complex128)),
    twin=lambda x, z: [jnp.exp(1j * x), jnp.abs(z) ** 2],
    f=lambda x, z: [np.exp(1j * x), np.abs(z) ** 2],
    rules=(
        lambda x, z, dx, dz: [1j * np.exp(1j * x) * dx, 2 * (z.conj() * dz).real],
        lambda x, z, c, d: [(1j * np.exp(1j * x) * c).real, 2 * z.conj() * d],
    ),
)

LINEAR = (raise_rank, rfft, complex_to_real, weighted_sum, matvec, trilinear)
NONLINEAR = (power, phase_and_norm)
ALL = LINEAR + NONLINEAR
