"""Just inside each stated limit an op works; past it comes a clear refusal."""

import jax
import numpy as np
import pytest
from support.ops import assert_trees_close, forward_only, run, self_transposed
from support.process import isolated

import jaxbind


def refused(pattern):
    return pytest.raises(ValueError, match=f"(?s)(?=.*limited)(?=.*(?:{pattern}))")


def of_rank(rank):
    return jax.ShapeDtypeStruct((2,) + (1,) * (rank - 1), np.float64)


@pytest.mark.extension
def test_rank_64_works():
    op, x = self_transposed(), np.ones(of_rank(64).shape)
    for f in (op, jax.vmap(op)):
        np.testing.assert_array_equal(np.asarray(f(x)[0]).ravel(), [2.0, 2.0])


def test_rank_65_is_refused():
    op = self_transposed(name="limited")
    with refused("64"):
        jax.jit(op).lower(of_rank(65))
    with refused("64"):  # batch axes count
        jax.jit(jax.vmap(op)).lower(of_rank(65))
    with refused("64"):
        run(self_transposed(abstract=lambda x: (((1,) * 65, x.dtype),), name="limited"), 1.0)


def nested(depth, wrap=lambda value: [value]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def assert_arrives(value):
    def compare(out, args, kwargs_dump):
        out[0][...] = jaxbind.load_kwargs(kwargs_dump)["k"] == value

    assert forward_only(compare)(0.0, k=value) == [1.0]


def test_kwargs_inside_the_limits_work():
    assert_arrives(nested(30))
    assert_arrives(list(range(50_000)))
    shared = [1]
    assert_arrives([shared, shared, {"again": shared}])  # shared is not cyclic


@isolated
def test_kwargs_past_the_limits_are_refused():
    op = self_transposed(name="limited")
    cyclic_list, cyclic_dict = [], {}
    cyclic_list.append((cyclic_list,))
    cyclic_dict["self"] = cyclic_dict
    for value in (cyclic_list, cyclic_dict):
        with refused("cycl|itself"):
            op(1.0, k=value)
    for value in (nested(34), nested(34, lambda v: {"a": (v,)}), nested(100_000)):
        with refused("32"):
            op(1.0, k=value)
    # The second is small in memory, but has 10**20 items when it is written out.
    for value in ([0] * 1_000_001, nested(20, lambda v: [v] * 10)):
        with refused("1[,_]?000[,_]?000|million"):
            op(1.0, k=value)
    assert_trees_close(op(1.0, k=[1]), [2.0])


def test_the_signature_in_constant_use_is_never_forgotten(monkeypatch):
    monkeypatch.setattr("jaxbind._base.bounded_cache.CAPACITY", 3)
    traced = []
    op = jaxbind.bind(lambda x, k: x, out=lambda x, k: (traced.append(k), x)[1])
    for k in range(1, 8):
        jax.eval_shape(lambda k=k: (op(1.0, k=0), op(1.0, k=k)))
    assert traced == list(range(8))
