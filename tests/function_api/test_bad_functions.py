"""Wrong results and wrong descriptions get errors that say what to change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run

import jaxbind
from jaxbind import bind, elementwise, linear

X = np.ones(3, np.float32)
N = np.ones(3, np.int8)
LEAF = r"result\['u'\]\[1\]: expected "


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"u": (N, X[:1])}, LEAF + r"float32\[3\], got float32\[1\].*never broadcast"),
        ({"u": (N, 0.0)}, LEAF + r"float32\[3\], got float64\[\]"),
        ({"u": (N, np.ones(4))}, LEAF + r"float32\[3\], got float64\[4\]"),
        ({"u": (N, X + 0j)}, LEAF + r"float32\[3\], got complex64\[3\]"),
        ({"u": (N, None)}, LEAF + r"float32\[3\], got None"),
        ({"u": (N, [1, 2, 3])}, LEAF + r"float32\[3\], got a list"),
        ({"u": (N, np.array(list("abc")))}, LEAF + r"float32\[3\], got <U1\[3\]"),
        ({"u": (N, np.ma.log(X - 1))}, LEAF + r"float32\[3\], got masked elements"),
        ({"u": (X, X)}, r"result\['u'\]\[0\]: expected int8\[3\], got float32\[3\]"),
        ({"u": (np.full(3, 300), X)}, r"expected int8\[3\], got int64\[3\].*do not fit"),
        ({"v": (N, X)}, r"expected \{'u': \(array, array\)\}, got \{'v': \(array, array\)\}"),
        (None, r"expected \{'u': \(array, array\)\}, got None"),
    ],
)
def test_wrong_result(returned, message):
    op = bind(lambda x: returned, out={"u": (N, X)}, name="solver")
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"(?s)jaxbind op 'solver'.*{message}"):
        run(op, X)


@pytest.mark.parametrize("make", [bind, linear, elementwise])
def test_a_single_result_is_cast_but_never_broadcast_or_truncated(make):
    assert_trees_close(make(lambda x: np.arange(6.0)[::2])(X), np.float32([0, 2, 4]))
    for f, came in [(np.sum, r"float32\[\]"), (lambda x: 1j * x, r"complex64\[3\]")]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=rf"expected float32\[3\], got {came}"):
            run(make(f), X)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (bind(np.sin, vjp=lambda args, out, c: c), r"\(vjp\).*return \(cotangent,\)"),
        (bind(np.sin, vjp=lambda args, out, c: (c, c)), "expected a tuple of 1.*tuple of 2"),
        (bind(np.sin, vjp=lambda args, out, c: (None,)), r"cotangents\[0\]: expected.*got None"),
        (linear(np.copy, transpose=np.sum), r"\(transpose\).*cotangent: expected float32\[3\]"),
        (bind(np.sin, vjp=lambda *_, into: None, inplace=True), r"into\[\.\.\.\] = result"),
    ],
)
def test_wrong_cotangent(op, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"(?s){message}"):
        run(jax.grad(lambda x: op(x).sum()), X)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (bind(np.sin, jax_jvp=lambda args, out, t: t), "expected float32.3., got tuple"),
        (bind(np.sin, jax_jvp=lambda args, out, t: t[0][0]), r"got float32\[\]"),
        (bind(np.sin, jax_jvp=lambda args, out, t: 1j * t[0]), "got complex64"),
        (elementwise(np.sin, derivatives=[lambda x: None]), r"derivatives\[0\].*got NoneType"),
        (elementwise(np.sin, derivatives=[lambda x: jnp.ones((2, 3))]), r"got float64\[2,3\]"),
        (elementwise(np.modf, derivatives=[jnp.cos]), "must return a tuple of 2"),
    ],
)
def test_wrong_traced_rule(op, message):
    with pytest.raises(TypeError, match=message):
        jax.eval_shape(lambda x: jax.jvp(op, (x,), (x,)), X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bind(3), TypeError, "f must be a function"),
        (lambda: bind(np.sin, batching="vectorized"), ValueError, "batching must be one of"),
        (lambda: bind(np.sin, fixed="x"), TypeError, "fixed must hold argument positions"),
        (lambda: bind(np.sin, fixed=1)(X), TypeError, "position 1 in fixed=, but got 1"),
        (lambda: bind(np.sin, fixed=0)(X), TypeError, "no argument that is not fixed"),
        (lambda: bind(np.sin, out="same"), ValueError, 'out must be "infer"'),
        (lambda: bind(np.sin, out="infer", inplace=True), ValueError, "returns its result"),
        (lambda: bind(np.sin, out=((3,), float))(X), TypeError, "must have a shape and a dtype"),
        (lambda: bind(np.sin, out=())(X), ValueError, "has no results"),
        (lambda: bind(np.linalg.inv, out="infer")(np.eye(2)), ValueError, "on zeros.*out=lambda"),
        (lambda: bind(np.sin, residuals="infer")(X), TypeError, r"\(result, residuals\)"),
        (lambda: bind(np.sin, jax_jvp=print, vjp=print), ValueError, "Pass either it, or"),
        (lambda: bind(np.sin, finite_differences=2.0), ValueError, "between 0 and 1"),
        (lambda: bind(np.sin)("text"), TypeError, "keyword argument"),
        (lambda: bind(np.sin, inplace=True)(X, out=1), TypeError, "sets the kwarg out itself"),
        (lambda: linear(np.sin, transpose=print, adjoint=print), ValueError, "not both"),
        (lambda: elementwise(np.matmul), ValueError, "works on whole axes"),
        (lambda: elementwise(np.sin, derivatives=jnp.cos), TypeError, "must be a list"),
        (lambda: elementwise(np.add, derivatives=[None])(X, X), TypeError, "has 1 derivatives"),
        (lambda: elementwise(np.add)(X, X[:2]), ValueError, "'add': Incompatible shapes"),
        (lambda: elementwise(np.cbrt)(1j), TypeError, "no loop for"),
        (lambda: elementwise(np.sin)([1.0]), TypeError, "takes arrays and numbers"),
        (
            lambda: elementwise(print, derivatives=[lambda x, result: x])(X, result=1),
            TypeError,
            "sets the kwarg result itself",
        ),
    ],
)
def test_wrong_description(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_inplace_function_cannot_write_float64_with_x64_off(x64_off):
    with pytest.raises(TypeError, match="64-bit mode is off"):
        jaxbind.bind(np.sin, out=np.ones(3), inplace=True)(X)


def test_the_keys_of_a_returned_dict_count_but_not_their_order():
    tree = {"a": X, "b": 2 * X}
    assert_trees_close(run(bind(lambda t: {"b": t["b"], "a": t["a"]}), tree), tree)
    for keys in ("a", "ac", "abc"):
        with pytest.raises(jax.errors.JaxRuntimeError, match="wrong structure"):
            run(bind(lambda t, keys=keys: dict.fromkeys(keys, t["a"])), tree)
