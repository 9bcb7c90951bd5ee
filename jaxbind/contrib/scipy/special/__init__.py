"""Every ufunc of `scipy.special`, `lambertw` and the spherical Bessel functions.

Each has derivatives with respect to all its continuous arguments.

Args:
    args: SciPy's, by position and without `out`. They broadcast and promote as in JAX, and may be
        complex where SciPy allows it. The spherical Bessel functions also take `derivative=True`.

Returns:
    An array, or a tuple of arrays where SciPy returns one. Outside the domain it is NaN.

Raises:
    NotImplementedError: For an integer argument's derivative, or a third order by differences.
    TypeError: For a wrong number of arguments, or a complex one where SciPy takes none.

Example:
    >>> print(f"{jax.grad(kv)(1.5, 2.0):.5f}")  # with respect to the order
    0.10756
"""

import inspect
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..._arrays import complex_dtype, working_dtype
from ..._limits import require_static
from ..._ops import elementwise
from .._stored_programs import SPECIAL_OP_NAMES
from ._arguments import keeping_arguments
from ._bessel import ON_PLANE
from ._binding import Binding, Op, refuse_integer
from ._distributions import COMPLEMENTS
from ._recurrences import special as _scipy
from ._rules import Row
from ._table import ALIASES, ONLY_IN_DOUBLE, TABLE, summary

__all__ = sorted([*TABLE, *ALIASES, "lambertw"])

_functions: dict[str, Op] = {}


def _with_parameter(function: str, parameter: ArrayLike, z: ArrayLike) -> tuple[Any, jax.Array]:
    """The parameter, which must be real, and `z` in the dtype to compute in."""
    parameter, z = jnp.asarray(parameter), jnp.asarray(z)
    if jnp.iscomplexobj(parameter):
        raise TypeError(f"{function}: only z may be complex. Pass a real order or branch.")
    return parameter, z.astype(working_dtype(parameter, z))


def _ufunc(name: str, ufunc: np.ufunc, row: Row) -> Op:
    value_name, closed_name = SPECIAL_OP_NAMES.get(name, (name, f"{name}.derivative"))
    types, bind = ufunc.types, partial(Binding, name, functions=_functions, n_results=ufunc.nout)
    is_complex = all(each[-1] in "FD" for each in types)
    binding = bind(
        ufunc, row, closed_name=closed_name, is_complex=is_complex, complement=COMPLEMENTS.get(name)
    )
    derivatives = [partial(binding.first_derivative, i) for i in range(ufunc.nin)]
    make = partial(elementwise, derivatives=derivatives, name=f"{__name__}.{value_name}")
    if name in ONLY_IN_DOUBLE:
        op = make(binding.in_double, dtype=binding.real_dtypes, thread_safe=True)
    else:
        op = make(ufunc)
    if name in ON_PLANE:
        on_plane = bind(*ON_PLANE[name], closed_name=f"{name}.complex", is_complex=True)

    @keeping_arguments
    def evaluate(*args: ArrayLike) -> Any:
        *others, z = arrays = [jnp.asarray(arg) for arg in args]
        if name in ON_PLANE and jnp.iscomplexobj(z):
            return on_plane(*(_with_parameter(name, v, z)[0] for v in others), z.real, z.imag)
        # An integer where the loops have a float would make the others floats too, as n in bdtr.
        return op(*(x if _has_loop_for(types, i, x) else x * 1.0 for i, x in enumerate(arrays)))

    def function(*args: ArrayLike) -> Any:
        if len(args) != ufunc.nin:
            raise TypeError(f"{name} takes the arguments ({', '.join(row)}), but got {len(args)}.")
        return evaluate(*args)

    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in row]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def _has_loop_for(types: list[str], position: int, x: jax.Array) -> bool:
    return x.dtype.kind not in "biu" or any(np.dtype(each[position]).kind == "i" for each in types)


def _spherical(name: str, f: Op, row: Row) -> Op:
    binding = Binding(name, lambda n, z: f(n.astype(int), z), row, _functions, closed_name=name)

    @keeping_arguments
    def evaluate(n: ArrayLike, z: ArrayLike, *, order: int) -> jax.Array:
        return binding(*_with_parameter(name, n, z), order=order)

    def function(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> jax.Array:
        return evaluate(n, z, order=1 if derivative else 0)

    return function


def _define(name: str, row: Row) -> Op:
    f = getattr(_scipy, name)
    function = (_ufunc if isinstance(f, np.ufunc) else _spherical)(name, f, row)
    methods = "; ".join(f"{', '.join(names)}: {method}" for method, names in summary(row).items())
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`scipy.special.{name}`. Derivatives with respect to {methods}."
    return function


_functions.update({name: _define(name, row) for name, row in TABLE.items()})
globals().update(_functions, **{alias: _functions[name] for alias, name in ALIASES.items()})


def _lambertw_slope(z: jax.Array, k: jax.Array, *, result: jax.Array, tol: float) -> jax.Array:
    return jnp.exp(-result) / (1 + result)  # W / (z (1 + W)) would be 0/0 at z = 0


_lambertw = elementwise(
    lambda z, k, tol: _scipy.lambertw(z, k.real, tol),
    derivatives=[_lambertw_slope, lambda z, k, tol: refuse_integer("lambertw", "k")],
    dtype=lambda z, k: complex_dtype(z),
    thread_safe=True,
    name=f"{__name__}.lambertw",
)


def lambertw(z: ArrayLike, k: ArrayLike = 0, tol: float = 1e-8) -> jax.Array:
    """`scipy.special.lambertw`, with derivatives of any order for `z`.

    Args:
        z: A real or complex array.
        k: The branch, an integer.
        tol: The accuracy, a constant.

    Returns:
        The complex w with `w * exp(w) = z`.

    Raises:
        NotImplementedError: For a derivative with respect to `k`.
        TypeError: If `k` is complex, or JAX traces `tol`.

    Example:
        >>> print(f"{lambertw(jnp.e).real:.3f}")
        1.000
    """
    require_static("lambertw", tol=tol)
    return _lambertw_of(z, k, tol=tol)


@keeping_arguments
def _lambertw_of(z: ArrayLike, k: ArrayLike, *, tol: float) -> jax.Array:
    k, z = _with_parameter("lambertw", k, z)
    return _lambertw(z, k, tol=tol)
