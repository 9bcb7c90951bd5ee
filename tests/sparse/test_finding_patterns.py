"""`jaxbind.sparsity`, and the colouring of a pattern."""

import math

import jax
import numpy as np
import pytest
import scipy.sparse
from support import stencils

import jaxbind
from jaxbind._derivatives.matrices.colouring import colour_columns


def found(f, *args, **kwargs):
    return jaxbind.sparsity(f, *args, **kwargs).toarray()


def band(n, *offsets):
    return sum(np.eye(n, k=k) for k in offsets) != 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (30, 33), (5, 0), (0, 5)])
@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_a_random_matrix(shape, density):
    matrix = scipy.sparse.random_array(shape, density=density, rng=0)
    pattern = jaxbind.sparsity(lambda x: np.tanh(matrix @ x), np.zeros(shape[1]))
    assert scipy.sparse.issparse(pattern) and pattern.dtype == bool
    np.testing.assert_array_equal(pattern.toarray(), matrix.toarray() != 0, strict=True)


def test_a_large_stencil_takes_few_calls():
    f, n = stencils.Counted(stencils.residual), 5000
    pattern = jaxbind.sparsity(f, np.zeros(n), np.zeros(n))
    assert (pattern != stencils.pattern(n).astype(bool)).nnz == 0
    assert f.calls < 400


def strict_root(x):
    return np.array([math.sqrt(each * (1 - each)) for each in x])


def widest(x):
    padded = np.pad(x, 1, mode="edge")
    return np.max([padded[:-2], x, padded[2:]], axis=0)


@pytest.mark.parametrize(
    "f, x, offsets",
    [
        (lambda x: x * np.append(x[1:], 1), np.zeros(20), (0, 1)),
        (lambda x: np.where(x > 0, np.append(0, x[:-1]), np.append(x[1:], 0)), np.zeros(20), None),
        (widest, np.ones(20), (-1, 0, 1)),
        (lambda x: 1 + x, np.full(20, 1e-30), (0,)),
        (lambda x: np.tanh(1e12 * x), np.full(20, 1e-12), (0,)),
        (strict_root, np.arange(20) % 2.0, (0,)),
        (lambda x: np.sqrt(x).astype(np.float32), np.zeros(20, np.float32), (0,)),
        (lambda x: x.imag + np.append(x[1:].real, 0), np.ones(20, complex), (0, 1)),
    ],
    ids=["product", "upwind", "maximum", "tiny", "narrow", "edges", "float32", "complex"],
)
def test_entries_that_do_not_show_at_the_arguments(f, x, offsets):
    if offsets is None:  # the condition itself has no derivative, so the diagonal may be either
        assert (found(f, x) >= band(20, -1, 1)).all() and (found(f, x) <= band(20, -1, 0, 1)).all()
    else:
        np.testing.assert_array_equal(found(f, x), band(20, *offsets))


def test_pytrees_integers_kwargs_and_an_ops_fixed_arguments():
    def f(p, count, scale, *, flip):
        p["x"] *= scale
        return {"count": count, "y": p["x"][::flip] + np.array([p["a"], 0])}

    args = ({"a": 1.0, "x": np.ones(2)}, 3, 2.0)
    expected = np.array([[0, 0, 0, 0], [1, 0, 1, 1], [0, 1, 0, 1]], bool)
    np.testing.assert_array_equal(found(f, *args, flip=-1), expected)
    op = jaxbind.bind(f, out="infer", fixed=2)
    np.testing.assert_array_equal(found(op, *args, flip=-1), expected[:, :3])
    assert args[0]["x"].tolist() == [1, 1]


def test_an_elementwise_op():
    pattern = found(jaxbind.elementwise(np.hypot), np.ones(2), 2.0)
    np.testing.assert_array_equal(pattern, [[1, 0, 1], [0, 1, 1]])


def test_an_op_is_probed_within_its_bounds():
    seen = []
    options = jaxbind.Differences(bounds=(2, 3))
    op = jaxbind.bind(lambda x: seen.append(x) or x**2, finite_differences=options)
    np.testing.assert_array_equal(found(op, np.array([2.0, 3.0])), np.eye(2))
    assert (np.min(seen), np.max(seen)) == (2, 3)


def test_refusals():
    random = np.random.default_rng(0)
    with pytest.raises(ValueError, match="different results for the same arguments"):
        found(lambda x: x + random.random(), np.ones(3))
    with pytest.raises(TypeError, match="needs values"):
        jax.jit(lambda x: found(np.sin, x))(1.0)
    with pytest.raises(ZeroDivisionError):
        found(lambda x: x / (1 // int(x[0] == 1)), np.ones(3))


def test_columns_of_one_colour_share_no_row():
    pattern = scipy.sparse.random_array((300, 2500), density=0.002, rng=0, format="lil")
    pattern[0, :1500] = 1
    pattern = scipy.sparse.csc_array(pattern, dtype=bool)
    colours = colour_columns(pattern)
    members = scipy.sparse.csr_array((np.ones(2500), (np.arange(2500), colours)))
    assert (pattern @ members).max() == 1 and colours.max() + 1 == pattern[[0]].nnz
    assert colour_columns(stencils.pattern(100).tocsc()[:, :100]).max() == 2
