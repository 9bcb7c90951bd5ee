"""With x64 off and `jax_explicit_x64_dtypes="allow"`, an explicit float64 array stays one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, self_transposed

import jaxbind


@pytest.fixture(autouse=True)
def explicit_x64(x64_off):
    jax.config.update("jax_explicit_x64_dtypes", "allow")
    yield
    jax.config.update("jax_explicit_x64_dtypes", "warn")


def doubled(x):
    return 2 * x.astype(np.float64)


OPS = {
    "bind": lambda: jaxbind.bind(doubled, vjp=lambda args, out, c: (2 * c,)),
    "infer": lambda: jaxbind.bind(doubled, out="infer", jax_jvp=lambda a, o, t: 2 * t[0]),
    "linear": lambda: jaxbind.linear(doubled, transpose=doubled),
    "elementwise": lambda: jaxbind.elementwise(doubled, derivatives=[lambda x: 2]),
    "ufunc": lambda: (
        lambda x: jaxbind.elementwise(np.multiply, derivatives=[None, by_second_factor])(2, x)
    ),
    "buffers": lambda: lambda x: self_transposed()(x)[0],
}


def by_second_factor(a, x):
    return a


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("make", OPS.values(), ids=OPS)
def test_the_result_has_the_precision_of_the_argument(make, dtype):
    x = np.array([1 + 1e-12, 1 / 3], dtype)

    def both(f):
        rows = jax.vmap(jax.value_and_grad(lambda x: f(x) ** 2))
        return f(jnp.asarray(x, dtype)), jax.jit(rows)(jnp.asarray(x, dtype))

    assert_trees_close(both(make()), (2 * x, (4 * x**2, 8 * x)), 2 * np.finfo(dtype).eps)
