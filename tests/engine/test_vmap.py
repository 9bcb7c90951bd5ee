"""`vmap` on any axes and operands, and the loop over rows that serves it."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import zoo
from support.compositions import (
    assert_matches_twin,
    grad,
    jvp,
    name_of,
    transpose,
    vjp,
    vmap,
    vmap_over,
)
from support.ops import assert_trees_close, like_first, run, self_transposed
from support.process import isolated, needs_resident_bytes, resident_bytes

import jaxbind


@pytest.mark.parametrize("specimen", zoo.ALL, ids=str)
@pytest.mark.parametrize(
    "steps",
    [
        (vmap_over(1, out_axes=-1), vmap_over(-1), vmap),
        (vmap_over(None, 1), vmap_over(0, None), jvp),
        (vmap_over(-1, None), vjp, vmap_over(None, 1)),
        (grad, vmap_over(0, None), vmap_over(None, -1)),
    ],
    ids=name_of,
)
def test_nested_inside_and_outside_derivatives(steps, specimen):
    assert_matches_twin(specimen, steps)


@pytest.mark.parametrize("specimen", [zoo.weighted_sum, zoo.power], ids=str)
@pytest.mark.parametrize(
    "in_axes", [axes for axes in itertools.product([-1, None], repeat=3) if any(axes)], ids=str
)
def test_every_subset_of_operands(in_axes, specimen):
    assert_matches_twin(specimen, (grad, vmap_over(*in_axes)))


@pytest.mark.parametrize("in_axes", [(1, None), (None, 1), (2, 0)], ids=str)
def test_higher_derivatives_with_an_unbatched_operand(in_axes):
    assert_matches_twin(zoo.matvec, (vjp, grad, vmap_over(*in_axes)))
    assert_matches_twin(zoo.matvec, (transpose, transpose, vmap_over(*in_axes)))


def scaled_sum(observe=lambda args: None):
    """The bilinear op (w, s) -> s * sum(w), for a large w and a scalar s."""

    def f(out, args, kwargs_dump):
        observe(args)
        out[0][...] = args[0].sum() * args[1]

    def to_w(out, args, kwargs_dump):
        observe(args)
        out[0][...] = args[0] * args[1]

    def scalar(*args, size):
        return (((), args[0].dtype),)

    def like_w(*args, size):
        return (((size,), args[0].dtype),)

    op = jaxbind.get_linear_call(f, (to_w, f), scalar, (like_w, scalar))
    return lambda w, s: op(w, s, size=w.size)[0]


def sum_over_rows(op):
    return lambda w, rows: jax.vmap(op, (None, 0))(w, rows).sum()


@pytest.mark.extension
def test_the_host_function_sees_each_row_once_and_in_order():
    seen = []
    op = scaled_sum(lambda args: seen.append(float(args[1])))
    rows = np.arange(5000.0).reshape(50, 100)
    nested = jax.vmap(jax.vmap(op, (None, 0)), (None, 0))
    assert_trees_close(run(nested, np.ones(3), rows), 3 * rows)
    assert sorted(seen) == list(rows.flat)
    seen.clear()
    run(jax.vmap(op, (None, 0)), np.ones(3), rows.ravel())
    assert seen == list(rows.flat)


def test_nested_vmaps_are_one_custom_call_and_no_loop():
    op = self_transposed()
    text = jax.jit(jax.vmap(jax.vmap(op), 1)).lower(np.ones((4, 5, 3))).as_text()
    (target,) = re.findall(r"custom_call @(\w+)", text)
    assert "callback" not in target
    assert "while" not in text


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "grad"])
def test_xla_holds_no_copy_of_an_unbatched_operand_for_each_row(transform):
    w, rows = np.ones(10_000), np.ones(500)
    compiled = jax.jit(transform(sum_over_rows(scaled_sum()))).lower(w, rows).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * w.nbytes


@needs_resident_bytes
@isolated
def test_the_process_holds_no_copy_of_an_unbatched_operand_for_each_row():
    resident = []
    op = scaled_sum(lambda args: resident.append(resident_bytes()))
    w, rows = jnp.ones(2**17), jnp.arange(200.0)
    compiled = jax.jit(jax.value_and_grad(sum_over_rows(op))).lower(w, rows).compile()
    before = resident_bytes()
    _, gradient = run(compiled, w, rows)
    assert_trees_close(gradient, np.full(w.shape, 19900.0))
    assert max(resident) - before < 20 * w.nbytes


@pytest.mark.extension
@pytest.mark.parametrize(
    "dtype", [jnp.float16, jnp.bfloat16, jnp.float8_e4m3fn, jnp.float32, jnp.complex64]
)
def test_the_cotangent_of_an_unbatched_operand_is_summed_in_its_dtype(dtype):
    def product(out, args, kwargs_dump):
        out[0][...] = args[0] * args[1]

    op = jaxbind.get_linear_call(product, (product,) * 2, like_first, (like_first,) * 2)
    rows = np.array([[1, 2], [3, -1], [2, 4]]).astype(dtype)
    if dtype == jnp.complex64:
        rows *= 1 + 2j

    @jax.jit
    def cotangent(w, rows, c):
        return jax.vjp(lambda w: jax.vmap(op, (None, 0))(w, rows)[0], w)[1](c)[0]

    result = cotangent(np.ones(2, dtype), rows, np.ones((3, 2), dtype))
    assert result.dtype == dtype
    np.testing.assert_array_equal(np.asarray(result, complex), rows.astype(complex).sum(axis=0))


@pytest.mark.extension
def test_a_long_half_precision_sum_does_not_stall():
    """Added one by one in float16, ones stop counting at 2048; `jnp.sum` goes on."""
    loss = sum_over_rows(scaled_sum())
    gradient = jax.jit(jax.grad(loss))(np.zeros(2, np.float16), np.ones(4096, np.float16))
    np.testing.assert_array_equal(gradient, [4096, 4096])


@pytest.mark.extension
@pytest.mark.parametrize("rows", [0, 1])
def test_no_rows_and_one_row(rows):
    calls = []
    loss = sum_over_rows(scaled_sum(lambda args: calls.append(None)))
    value, gradient = run(jax.jit(jax.value_and_grad(loss)), np.ones(3), np.full(rows, 2.0))
    assert_trees_close((value, gradient), (6.0 * rows, np.full(3, 2.0 * rows)))
    assert bool(calls) == bool(rows)


@pytest.mark.parametrize("own_batching", [False, True])
def test_a_repeated_eager_vmap_compiles_nothing_new(own_batching, caplog):
    op, x = zoo.bind(zoo.raise_rank, own_batching), jnp.ones((17, 3))
    with jax.log_compiles():
        run(jax.vmap(op), x)
        assert "Compiling" in caplog.text
        caplog.clear()
        run(jax.vmap(op), x)
    assert "Compiling" not in caplog.text
