"""Small routines from x[n] to y[n], with Enzyme's derivatives."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from support.ops import assert_trees_close

X = np.array([0.7, 1.3, 0.4, 1.9])


def in_c(body, before="", language="c", flags=(), **options):
    """The body starts in line 3, if nothing comes before it."""
    source = (
        "#include <math.h>\n#include <stdlib.h>\n"
        f"{before}void f(int n, const double* x, double* y) {{ {body} }}"
    )
    roles = {"x": "in[n]", "y": "out[n]"}
    routine = jaxbind.native.routine(source, "f", language=language, parameters=roles, flags=flags)
    return jaxbind.bind(routine, autodiff="_enzyme", **options)


def in_fortran(body, **options):
    """The body starts in line 4."""
    source = (
        "subroutine f(n, x, y)\nimplicit real(8) (a-h, o-z)\n"
        f"intent(in) :: n, x; intent(out) :: y; dimension x(n), y(n)\n{body}\nend"
    )
    routine = jaxbind.native.routine(source, "f", language="fortran", **options)
    return jaxbind.bind(routine, autodiff="_enzyme")


def assert_derivatives(op, twin, x=X, order=1, tolerance=1e-11):
    def derivatives(f):
        second = [jax.hessian(lambda x: jnp.sum(f(x) ** 2))] * (order == 2)
        return jax.jit(lambda x: [g(x) for g in (f, jax.jacfwd(f), jax.jacrev(f), *second)])(x)

    assert_trees_close(derivatives(op), derivatives(twin), tolerance)
