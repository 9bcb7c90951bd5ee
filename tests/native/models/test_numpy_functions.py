"""NumPy's functions, one expression at a time. jax.numpy evaluates the same text."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special
from support.enzyme import assert_derivatives, no_fallback

import jaxbind

pytestmark = pytest.mark.filterwarnings("error", "ignore::numba.NumbaPerformanceWarning")

# Each is a function of the vector x, or of a, which is x as a 3 by 3 matrix.
EXPRESSIONS = [
    "np.arcsin(x / 3) + np.arccos(x / 3) * np.arctan(x) + np.tan(x / 2) + np.arctan2(x, x[::-1])",
    "np.sinh(x) + np.cosh(x) * np.arcsinh(x) + np.arccosh(3 + x) + np.arctanh(x / 3)",
    "np.log2(x * x) + np.log10(x * x) + np.exp2(x) + np.cbrt(x) + np.logaddexp(x, x[::-1])",
    "np.square(x) + np.reciprocal(x) + np.sinc(x) + np.deg2rad(x) + np.fabs(x) + np.hypot(x, 2)",
    "x % 0.7 + np.fmod(x, 0.45) + 3.1 % x + x // 0.3 + np.floor(x) + np.trunc(x) * x",
    "np.fmax(x, x[::-1] / 2) * np.fmin(x, 0.2) + np.minimum(x, 1.0) + np.clip(x, -0.5, 1.0)",
    "np.abs(x) ** x + 2.0**x + x**-3 + np.float_power(np.abs(x), 0.3) + np.copysign(x, -x[::-1])",
    "np.ldexp(x, 3) + np.sign(x) * x + np.round(x, 1) * x + np.nan_to_num(x)",
    "np.abs(np.sqrt(x + 1j) * np.log(x + 2j)) + np.angle(np.exp(1j * x) / (x - 1j))",
    "((x + 1j) ** 2.5).real + (np.sin(x + 1j) * np.conj(x + 1j)).imag + ((x + 1j) ** 2).real",
    "x * x.min() + x.max() * x.prod() + x.std() + x.var() + np.average(x, weights=x * x)",
    "x * np.median(x) + np.percentile(x, 30.0) + x[np.argsort(x)] + x[np.argmax(x)]",
    "x * np.nansum(x) + np.ptp(x) + np.nanmax(x) + np.nanmean(x) + np.cumprod(x) + np.cumsum(x)",
    "a.sum(axis=0) * a.sum(axis=1) + np.trace(a) + np.diag(a) + a.T.ravel()[:3] + a.flatten()[3:6]",
    "np.tril(a) + np.triu(a).T + np.flip(a) * np.flipud(a.T) + np.outer(a[0], a[:, 1])",
    "np.vstack((a, a * a)) + np.stack((x, x)).reshape(6, 3) + np.column_stack((a, a)).T",
    "np.repeat(x, 2)[:9] * np.take(x, np.array([2, 2, 0, 1, 8, 7, 3, 3, 3])) + np.roll(x, 2)",
    "np.linspace(x[0], x[1], 9) + np.full(9, x[2]) + np.ones_like(x) * x[3] + np.diff(x, 2)[0]",
    "np.select([x < 0, x > 1], [x * x, np.sin(x)], 0.5)",
    "np.kron(a, a.T)[2] + np.vdot(x, x) + np.correlate(x, x[:3])[0]",
    "np.cov(a) + np.corrcoef(a) + np.trapezoid(x, x * x)",
    "a @ a.T + a.T @ a + a[:, :2] @ a[:2] + a @ a[0] + a[1] @ a",
    "np.linalg.solve(a, a.T) + np.linalg.inv(a) * np.linalg.det(a) + np.linalg.slogdet(a)[1]",
    "np.linalg.cholesky(a @ a.T) * np.linalg.norm(a) + np.linalg.norm(x, 1) + np.linalg.norm(x, 3)",
    "x * math.erf(x[0]) + math.erfc(x[1]) + math.gamma(x[2]) + math.lgamma(x[3] + 3)",
]
X = np.array([0.71, -1.33, 0.43, 1.92, 0.26, -0.84, 1.17, 1.58, -0.37])


class JaxMath:
    erf, erfc, gamma, lgamma = special.erf, special.erfc, special.gamma, special.gammaln


def function_of(expression, **names):
    exec(f"def f(x):\n    a = x.reshape(3, 3)\n    return {expression}", names)
    return names["f"]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    twin = function_of(expression, np=jnp, math=JaxMath)
    code = jaxbind.native.numba(function_of(expression, np=np, math=math))
    with no_fallback():
        assert_derivatives(jaxbind.bind(code, out=twin(jnp.array(X)), autodiff="enzyme"), twin, X)


def test_a_transpose_with_axes_has_only_forward_mode():
    f = function_of("np.rot90(a * a) + a.transpose(1, 0)", np=np)
    op = jaxbind.bind(jaxbind.native.numba(f), out=X.reshape(3, 3), autodiff="enzyme")
    twin = function_of("np.rot90(a * a) + a.T", np=jnp)
    np.testing.assert_allclose(jax.jacfwd(op)(X), jax.jacfwd(twin)(X), rtol=1e-14)
    with pytest.raises(NotImplementedError, match="has no vjp"):
        jax.jacrev(op)(X)


def test_forward_mode_takes_over_if_an_unused_root_spoils_reverse_mode():
    # In so short a loop LLVM drops the abs, and Enzyme multiplies the root's NaN by zero.
    f = function_of("np.where(x > 0, np.sqrt(np.abs(x)), 0)", np=np)
    op = jaxbind.bind(jaxbind.native.numba(f), autodiff="enzyme")
    gradient = jax.grad(lambda x: op(x).sum())(X)
    np.testing.assert_allclose(gradient, np.where(X > 0, 0.5 / np.sqrt(np.abs(X)), 0), rtol=1e-14)
