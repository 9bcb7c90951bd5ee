"""What `func_can_batch` tells the user's functions, and what they may answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, random_array, run, self_transposed

import jaxbind

rng = np.random.default_rng(0)


def latest(axes):
    return axes[-1] if axes else None


def like_last(*args, batch_axes):
    return ((args[-1].shape, args[-1].dtype, batch_axes and latest(batch_axes[-1])),)


def recording_double(seen, **options):
    def double(out, args, kwargs_dump):
        seen.append(([a.shape for a in args], jaxbind.load_kwargs(kwargs_dump)["batch_axes"]))
        out[0][...] = 2 * args[-1]

    return self_transposed(double, like_last, func_can_batch=True, **options)


@pytest.mark.parametrize(
    ("in_axes", "batch_axes"),
    [
        ((), None),
        ((1,), ((1,),)),
        ((-1,), ((2,),)),
        ((0, 0), ((1, 0),)),
        ((0, 2), ((0, 2),)),
        ((1, 0), ((2, 0),)),
        ((0, 1, 1), ((0, 2, 1),)),
    ],
    ids=str,
)
def test_one_call_with_the_axes_in_place_and_the_latest_last(in_axes, batch_axes):
    seen = []
    f, twin = recording_double(seen), lambda x: [2 * x]
    for axis in in_axes:
        f, twin = jax.vmap(f, axis), jax.vmap(twin, axis)
    x = random_array(rng, (2, 3, 4))
    assert_trees_close(run(jax.jit(f), x), twin(x))
    assert seen == [([(2, 3, 4)], batch_axes)]


def test_an_unbatched_argument_stays_unbatched():
    seen = []
    op = recording_double(seen, first_n_args_fixed=1)
    x = np.ones((3, 5))
    run(jax.grad(lambda x: jax.vmap(op, (None, 1))(np.ones(2), x)[0].sum()), x)
    assert seen == [([(2,), (3, 5)], ((), (1,)))] * 2


def test_without_own_batching_there_is_no_such_kwarg():
    seen = []

    def double(out, args, kwargs_dump):
        seen.append(jaxbind.load_kwargs(kwargs_dump))
        out[0][...] = 2 * args[0]

    op = self_transposed(double, lambda x: ((x.shape, x.dtype, "not read"),))
    assert_trees_close(run(jax.vmap(op), np.ones((2, 3))), [np.full((2, 3), 2.0)])
    assert seen == [{}, {}]


@pytest.mark.parametrize("in_axis", [0, 1, 2])
def test_a_transpose_is_told_the_axes_of_its_own_arguments(in_axis):
    """The op sums a matrix to a scalar, so its cotangent has one axis where its input has three."""
    seen = []

    def total(out, args, kwargs_dump):
        out[0][...] = args[0].sum(tuple({0, 1, 2} - {in_axis}))

    def spread(out, args, kwargs_dump):
        seen.append(jaxbind.load_kwargs(kwargs_dump)["batch_axes"])
        out[0][...] = args[0][:, None]

    def abstract(x, batch_axes):
        return (((5,), x.dtype, 0),) if batch_axes else (((), x.dtype, None),)

    def abstract_T(c, batch_axes):
        return (((2, 5, 3), c.dtype, 1),) if batch_axes else (((2, 3), c.dtype, None),)

    op = jaxbind.get_linear_call(total, spread, abstract, abstract_T, func_can_batch=True)
    x, c = np.moveaxis(np.ones((5, 2, 3)), 0, in_axis), np.arange(5.0)
    (result,) = run(jax.linear_transpose(jax.vmap(op, in_axis), x), [c])
    assert_trees_close(result, x * np.moveaxis(c[:, None, None], 0, in_axis))
    assert seen == [((0,),)]


def test_jacobians_of_a_vmap_with_rules_written_for_whole_arrays():
    """The rules broadcast, as most real ones do. A Jacobian's own axis comes first."""

    def sine(out, args, kwargs_dump):
        out[0][...] = np.sin(args[0])

    def rule(out, args, kwargs_dump):
        out[0][...] = np.cos(args[0]) * args[1]

    op = jaxbind.get_nonlinear_call(sine, (rule, rule), like_last, like_last, func_can_batch=True)
    x = random_array(rng, (2, 3))
    expected = np.diag(np.cos(x).ravel()).reshape(2, 3, 2, 3)
    assert_trees_close(jax.jit(jax.jacfwd(jax.vmap(op)))(x), [expected])
    assert_trees_close(jax.jit(jax.jacrev(jax.vmap(op)))(x), [expected])


def shift_twin(w, x):
    return [x + w, 3 * w]


def shift(gives):
    """`shift_twin` for vectors of 3, with rows on axis 0. `3 * w` is batched only if `w` is.

    The transpose gives w's cotangent for each row, or their sum.
    """

    def result(*args):
        shape = np.broadcast_shapes(*(a.shape for a in args))
        return shape, args[0].dtype, 0 if len(shape) == 2 else None

    def f(out, args, kwargs_dump):
        w, x = args
        out[0][...] = x + w
        out[1][...] = 3 * w

    def abstract(w, x, batch_axes):
        return result(w, x), result(w)

    def f_T(out, args, kwargs_dump):
        c, d = args
        if gives == "rows":
            out[0][...] = c + 3 * d
        else:
            out[0][...] = c.reshape(-1, 3).sum(axis=0) + 3 * d.reshape(-1, 3).sum(axis=0)
        out[1][...] = c

    def abstract_T(c, d, batch_axes):
        return result(c, d) if gives == "rows" else ((3,), c.dtype, None), result(c, d)

    return jaxbind.get_linear_call(f, f_T, abstract, abstract_T, func_can_batch=True, name="shift")


W, ROWS = random_array(rng, (3,)), random_array(rng, (4, 3))


def loss(outputs):
    return sum(jnp.sin(y).sum() for y in outputs)


def test_an_unbatched_output_beside_a_batched_one():
    batched = jax.vmap(shift("rows"), (None, 0), out_axes=[0, None])
    assert_trees_close(batched(W, ROWS), shift_twin(W, ROWS))
    assert_trees_close(jax.jvp(batched, (W, ROWS), (W, ROWS))[1], shift_twin(W, ROWS))


@pytest.mark.parametrize("gives", ["rows", "sum"])
@pytest.mark.parametrize("out_axes", [0, [0, None]], ids=["broadcast", "unbatched"])
def test_grad_of_vmap_counts_an_unbatched_output_once(out_axes, gives):
    def gradient(f):
        batched = jax.vmap(f, (None, 0), out_axes)
        return jax.jit(jax.grad(lambda w, x: loss(batched(w, x)), (0, 1)))(W, ROWS)

    assert_trees_close(gradient(shift(gives)), gradient(shift_twin))


@pytest.mark.parametrize("gives", ["rows", "sum"])
def test_a_batched_call_transposed_twice_is_itself(gives):
    batched = jax.vmap(shift(gives), (None, 0), out_axes=[0, None])
    once = jax.linear_transpose(batched, W, ROWS)
    twice = jax.linear_transpose(once, [ROWS, W])
    assert_trees_close(jax.jit(twice)((W, ROWS)), (shift_twin(W, ROWS),))


def gradient_for_each_row(f):
    return jax.jit(jax.vmap(jax.grad(lambda w, x: loss(f(w, x)), (0, 1)), (None, 0)))(W, ROWS)


def test_vmap_of_grad_takes_a_transpose_that_gives_rows():
    assert_trees_close(gradient_for_each_row(shift("rows")), gradient_for_each_row(shift_twin))


def test_vmap_of_grad_refuses_a_transpose_that_gives_the_sum():
    with pytest.raises(ValueError, match="shift"):
        gradient_for_each_row(shift("sum"))


@pytest.mark.parametrize(
    "answer",
    [
        ((4, 3), float),
        ((4, 3), float, 2),
        ((4, 3), float, 1),
        ((4, 3), float, "0"),
        ((3,), float, 0),
    ],
    ids=["no axis", "axis out of range", "axis of another length", "not an int", "no rows"],
)
def test_a_wrong_batch_axis_is_refused(answer):
    def abstract(x, batch_axes):
        return (answer,) if batch_axes else ((x.shape, x.dtype, None),)

    op = self_transposed(abstract=abstract, func_can_batch=True, name="careless")
    with pytest.raises((TypeError, ValueError), match="careless"):
        jax.eval_shape(jax.vmap(op), ROWS)
