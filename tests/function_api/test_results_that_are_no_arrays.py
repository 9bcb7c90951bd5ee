"""What real code returns in place of arrays of a fixed size, and how the errors describe it."""

import collections
import dataclasses

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.signal
import scipy.sparse
import scipy.stats
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run

import jaxbind

X = np.array([1.0, -3.0, 2.0])


@dataclasses.dataclass
class Fit:
    slope: float
    offset: float


@pytest.mark.parametrize(
    "f",
    [np.roots, lambda x: {"mean": x.mean(), "peaks": scipy.signal.find_peaks(x)[0]}],
    ids=["roots", "peaks"],
)
def test_a_result_that_is_empty_on_zeros_cannot_be_inferred(f):
    with pytest.raises(ValueError, match=r"result.* was empty.*Give that with out="):
        jaxbind.bind(f, out="infer")(X)


@pytest.mark.parametrize("out", [None, "infer", (X, X)], ids=["default", "infer", "a pair"])
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (
            lambda x: scipy.integrate.solve_ivp(lambda t, y: -y, (0, 1), x),
            "OdeResult .*fields t, y",
        ),
        (lambda x: scipy.stats.linregress(np.arange(3.0), x), "fields slope, .*intercept_stderr"),
        (lambda x: Fit(x[0], x[1]), "Fit with the fields slope, offset"),
        (lambda x: scipy.sparse.csr_array(np.diag(x)), "csr_array"),
    ],
    ids=["dict", "tuple", "dataclass", "sparse"],
)
def test_a_result_object_is_described(f, message, out):
    with pytest.raises((TypeError, *ERRORS_AFTER_SUCCESS), match=message) as caught:
        run(jaxbind.bind(f, out=out), X)
    assert "must return arrays" in str(caught.value)
    assert "astype" not in str(caught.value) and "on zeros" not in str(caught.value)


def test_named_tuples_and_registered_classes_are_results():
    pair = collections.namedtuple("Pair", "first second")
    registered = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Box", ["value"]))
    op = jaxbind.bind(lambda x: pair(registered(-x), np.linalg.slogdet(np.diag(x))), out="infer")
    assert_trees_close(op(X), pair(registered(-X), np.linalg.slogdet(np.diag(X))))
    rank = jaxbind.bind(scipy.stats.spearmanr, out=lambda *_: scipy.stats.spearmanr(X, X))
    inferred = jaxbind.bind(lambda x: scipy.stats.spearmanr(x + X, X), out="infer")
    assert rank(X, -X).statistic == inferred(-2 * X).statistic == -1


def test_failures_show_the_keys_of_dicts():
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="got a dict with the keys 'y', 'z'"):
        run(jaxbind.bind(lambda x: {"y": x, "z": x}), X)
    op = jaxbind.bind(lambda x, p: x * p["typo"])
    called = r"called on: args\[0\] = 1; args\[1\]\['rate'\] = 3; args\[1\]\['size'\] = 2"
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=called):
        run(op, 1.0, {"size": 2.0, "rate": 3.0})
