"""`jacobian=`, for code that returns its sensitivities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run

import jaxbind
from jaxbind._derivatives import jacobian as jacobian_source

T, P = np.linspace(0, 1, 5), np.array([2.0, 0.5])


def decay(p, t, np_=np):
    return p[0] * np_.exp(-p[1] * t)


def sensitivities(args, out):
    p, t = args
    return (np.stack([out / p[0], -t * out], -1),)


def counted(**options):
    calls = []

    def jacobian(args, out):
        calls.append(1)
        return sensitivities(args, out)

    op = jaxbind.bind(decay, out=lambda p, t: t, fixed=1, jacobian=jacobian, **options)
    return lambda p: op(p, T), calls


def twin(p):
    return decay(p, T, jnp)


def gauss_newton(f):
    def step(p):
        def normal(v):
            return jax.vjp(f, p)[1](jax.jvp(f, (p,), (v,))[1])[0]

        return jax.scipy.sparse.linalg.cg(normal, jax.grad(lambda p: (f(p) ** 2).sum())(p))[0]

    return step


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.jacrev, gauss_newton])
def test_one_call_serves_a_point(transform):
    f, calls = counted()
    rows = np.stack([P, 2 * P])
    actual, expected = (jax.jit(jax.vmap(transform(each)))(rows) for each in (f, twin))
    assert_trees_close(actual, expected, 1e-9)
    assert len(calls) == 2


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("max_bytes", [1, 256 << 20], ids=["only the latest is kept", "all are"])
def test_one_call_serves_each_of_many_rows(mode, max_bytes, monkeypatch):
    monkeypatch.setattr(jacobian_source, "MAX_BYTES", max_bytes)
    f, calls = counted()
    rows = np.random.default_rng(0).random((2, 2, 550))

    def program(f):
        def total(scale):
            return jax.vmap(jax.vmap(f, 1, 1), 1)(rows * scale[:, None, None]).sum((0, 2))

        return jax.jit(mode(total))(P)

    assert_trees_close(program(f), program(twin), 1e-9)
    assert len(calls) == 1100


def test_a_rule_comes_first_and_differences_give_the_second_order():
    f, calls = counted(vjp=lambda args, out, c: (c @ sensitivities(args, out)[0],))
    assert_trees_close(jax.jacrev(f)(P), jax.jacrev(twin)(P))
    assert not calls
    with pytest.raises(NotImplementedError, match="no second derivative"):
        jax.hessian(f)(P)
    f, _ = counted(finite_differences=True)
    assert_trees_close(jax.jit(jax.hessian(f))(P), jax.hessian(twin)(P), 1e-7)


def test_pytrees_with_integers():
    def f(p, w, np_=np):
        return {"y": np_.sin(p["x"]) * p["n"] * w, "count": p["n"]}

    def jacobian(args, out):
        p, w = args
        by_p = {"x": np.diag(np.cos(p["x"]) * p["n"] * w), "n": None}
        return {"y": (by_p, np.sin(p["x"]) * p["n"]), "count": ({"x": None, "n": None}, None)}

    op = jaxbind.bind(f, out="infer", jacobian=jacobian)

    def modes(f):
        def y(x, w):
            return f({"x": x, "n": 3}, w)["y"]

        return [mode(y, (0, 1))(P, 0.7) for mode in (jax.jacfwd, jax.jacrev)]

    assert_trees_close(modes(op), modes(lambda p, w: f(p, w, jnp)))
    assert not jaxbind.check(op, {"x": P, "n": np.array(3)}, 0.7).findings


def test_bad_jacobians():
    transposed = jaxbind.bind(lambda p: decay(p, T), out=T, jacobian=lambda *_: (np.ones((2, 5)),))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"jacobian\[0\]: expected float64\[5,2\]"):
        run(jax.jacrev(transposed), P)
    identity = jaxbind.bind(np.sin, jacobian=lambda *_: (np.eye(2),))
    with pytest.raises(jaxbind.CheckError, match="wrong"):
        jaxbind.check(identity, P)
    with pytest.raises(TypeError, match="real arrays only"):
        jax.jvp(identity, (P + 1j,), (P + 0j,))
