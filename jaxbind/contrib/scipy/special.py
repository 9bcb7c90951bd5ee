"""The functions of `scipy.special` that JAX lacks, with derivatives of any order.

Arguments broadcast and promote as in JAX. Orders, shape parameters and branch numbers may be
traced arrays, but have no derivative.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

import jaxbind

from .._arrays import complex_dtype, double, working_dtype
from . import _special_derivatives as nth
from ._special_derivatives import special

__all__ = [
    "airy",
    "betaincinv",
    "ellipe",
    "ellipk",
    "gammaincinv",
    "hankel1",
    "hankel2",
    "iv",
    "ive",
    "jv",
    "kv",
    "kve",
    "lambertw",
    "spherical_jn",
    "spherical_yn",
    "wofz",
    "yv",
]

_Op = Callable[..., Any]


def _on_host(derivative: Callable[..., np.ndarray]) -> _Op:
    def host(*args: np.ndarray, order: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = derivative(*(double(arg).ravel() for arg in args), order)
            return result.astype(args[-1].dtype).reshape(args[-1].shape)

    return host


def _derivatives(name: str, n_parameters: int, derivative: Callable[..., np.ndarray]) -> _Op:
    """An op for the derivative of a static `order` by the last argument."""

    def next_order(*args: jax.Array, order: int) -> jax.Array:
        return op(*args, order=order + 1)

    op: _Op = jaxbind.elementwise(
        _on_host(derivative),
        derivatives=[*[None] * n_parameters, next_order],
        thread_safe=True,
        name=f"{__name__}.{name}",
    )
    return op


def _ufunc(name: str, derivative: Callable[..., np.ndarray]) -> _Op:
    ufunc = getattr(special, name)
    first = partial(_derivatives(f"{name}.derivative", ufunc.nin - 1, derivative), order=1)
    return _bound_ufunc(name, [*[None] * (ufunc.nin - 1), first])


def _bound_ufunc(name: str, derivatives: list[_Op | None]) -> _Op:
    op = jaxbind.elementwise(
        getattr(special, name), derivatives=derivatives, name=f"{__name__}.{name}"
    )

    def function(*args: ArrayLike) -> Any:
        return op(*map(jnp.asarray, args))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"`scipy.special.{name}`, with derivatives of any order by its last argument."
    )
    return function


def _airy_slopes(z: jax.Array, result: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    ai, ai_prime, bi, bi_prime = result
    return ai_prime, z * ai, bi_prime, z * bi


jv = _ufunc("jv", partial(nth.regular_bessel, special.jvp))
iv = _ufunc("iv", partial(nth.regular_bessel, special.ivp))
yv = _ufunc("yv", partial(nth.singular_bessel, special.yvp))
kv = _ufunc("kv", partial(nth.singular_bessel, special.kvp))
hankel1 = _ufunc("hankel1", partial(nth.singular_bessel, special.h1vp))
hankel2 = _ufunc("hankel2", partial(nth.singular_bessel, special.h2vp))
kve = _ufunc("kve", nth.kve)
wofz = _ufunc("wofz", nth.wofz)
ellipk = _ufunc("ellipk", partial(nth.elliptic, 0.5))
ellipe = _ufunc("ellipe", partial(nth.elliptic, -0.5))
gammaincinv = _ufunc("gammaincinv", nth.gammaincinv)
betaincinv = _ufunc("betaincinv", nth.betaincinv)
airy = _bound_ufunc("airy", [_airy_slopes])


def _with_parameter(
    function: str, parameter: ArrayLike, z: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """The parameter, which must be real, and `z` in the dtype to compute in."""
    parameter, z = jnp.asarray(parameter), jnp.asarray(z)
    if jnp.iscomplexobj(parameter):
        raise TypeError(f"{function}: only z may be complex. Pass a real order or branch.")
    return parameter, z.astype(working_dtype(parameter, z))


def _ive_jvp(args: Any, out: jax.Array, tangents: Any, *, order: int) -> jax.Array:
    (v, z), (dz,) = args, tangents
    holomorphic_part = _ive(v, z, order=order + 1) * dz
    if not jnp.iscomplexobj(z):
        return holomorphic_part
    return holomorphic_part + 1j * jnp.where(z.real < 0, -out, out) * dz.imag


_ive = jaxbind.bind(
    _on_host(nth.ive),
    jax_jvp=_ive_jvp,
    fixed=0,
    batching="broadcast_all",
    thread_safe=True,
    name=f"{__name__}.ive",
)


def ive(v: ArrayLike, z: ArrayLike, /) -> jax.Array:
    """`scipy.special.ive`, which is `iv(v, z) * exp(-abs(z.real))` and so is not holomorphic.

    At `z.real == 0` the derivatives are those from the right, as for `jnp.abs`.
    """
    # As batch axes, all of them may be sharded.
    each = jnp.vectorize(partial(_ive, order=0))
    return each(*jnp.broadcast_arrays(*_with_parameter("ive", v, z)))


_spherical_jn = _derivatives("spherical_jn", 1, partial(nth.spherical_bessel, special.spherical_jn))
_spherical_yn = _derivatives("spherical_yn", 1, partial(nth.spherical_bessel, special.spherical_yn))


def spherical_jn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> jax.Array:
    """`scipy.special.spherical_jn`, with derivatives of any order by `z`."""
    return _spherical_jn(*_with_parameter("spherical_jn", n, z), order=1 if derivative else 0)


def spherical_yn(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> jax.Array:
    """`scipy.special.spherical_yn`, with derivatives of any order by `z`."""
    return _spherical_yn(*_with_parameter("spherical_yn", n, z), order=1 if derivative else 0)


def _lambertw_slope(z: jax.Array, k: jax.Array, *, result: jax.Array, tol: float) -> jax.Array:
    return jnp.exp(-result) / (1 + result)  # W / (z (1 + W)) would be 0/0 at z = 0


_lambertw = jaxbind.elementwise(
    lambda z, k, tol: special.lambertw(z, k.real, tol),
    derivatives=[_lambertw_slope, None],
    dtype=lambda z, k: complex_dtype(z),
    thread_safe=True,
    name=f"{__name__}.lambertw",
)


def lambertw(z: ArrayLike, k: ArrayLike = 0, tol: float = 1e-8) -> jax.Array:
    """`scipy.special.lambertw`, with derivatives of any order by `z`. The result is complex."""
    k, z = _with_parameter("lambertw", k, z)
    return _lambertw(z, k, tol=tol)
