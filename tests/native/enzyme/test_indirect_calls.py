"""Virtual methods and function pointers, where the compiler cannot tell which function runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.enzyme import X, assert_derivatives, in_c

pytestmark = pytest.mark.filterwarnings("error")

EACH = "for (int i = 0; i < n; i++) "


def test_virtual_methods_that_only_a_later_call_reaches():
    op = in_c(
        f"const Square a; const Sine b; {EACH} {{ const Law& law = x[i] > 7 ? (const Law&)a : b;"
        "y[i] = x[i] > 5 ? x[i] * law.at(x[i]) : x[i]; }",
        """struct Law { double c = 3; virtual double at(double) const = 0; };
        struct Square : Law { double at(double x) const { return c * x * x; } };
        struct Sine : Law { double at(double x) const { return c * sin(x); } };""",
        "c++",
    )

    def twin(x):
        return jnp.where(x > 5, 3 * x * jnp.where(x > 7, x * x, jnp.sin(x)), x)

    for x in (X, X + 6):
        assert_derivatives(op, twin, x, order=2)


def test_a_table_of_functions_that_take_and_return_structs():
    op = in_c(
        f"{EACH} {{ V v = {{{{x[i], x[0], 2}}}}; const V r = table[(int)x[i]](v, -1);"
        "y[i] = r.a[0] * v.a[1] + (x[i] > 9 ? ((double (*)(float))table[(int)x[0]])(1) : 0); }",
        """typedef struct { double a[3]; } V;
        static V scaled(V v, short k) { v.a[1] *= k * v.a[2]; v.a[0] *= v.a[1]; return v; }
        static V waved(V v, short k) { v.a[0] = sin(k * v.a[0]); return v; }
        static V (*const table[10])(V, short) = {scaled, waved, [9] = waved};""",
    )
    assert_derivatives(op, lambda x: jnp.where(x > 1, -jnp.sin(x), -2 * x * x[0]) * x[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match="call through a pointer"):
        jax.jit(jax.jacfwd(op))(np.array([0.5, 0.5, 0.5, 9.5])).block_until_ready()
