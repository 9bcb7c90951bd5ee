"""The calling conventions that programs written for JAXbind 1.3 rely on."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import (
    ERRORS_AFTER_SUCCESS,
    assert_trees_close,
    double,
    forward_only,
    like_first,
    run,
    self_transposed,
)

import jaxbind

pytestmark = pytest.mark.extension


@pytest.mark.parametrize(
    "transform",
    [lambda f: f, lambda f: jax.jit(lambda x: f(x.T)), lambda f: jax.vmap(f, 1)],
    ids=["eager", "transposed", "rows"],
)
def test_the_host_function_gets_lists_of_plain_contiguous_arrays(transform):
    calls = []

    def host(out, args, kwargs_dump):
        assert type(out) is list and type(args) is list
        for array in out + args:
            assert type(array) is np.ndarray
            assert array.flags.c_contiguous and array.flags.aligned
        assert out[0].flags.writeable and not args[0].flags.writeable
        calls.append(None)
        out[0][...] = args[0].ravel().cumsum().reshape(args[0].shape)

    f = transform(forward_only(host))
    twin = transform(lambda x: [x.ravel().cumsum().reshape(x.shape)])
    x = np.asfortranarray(np.arange(24.0).reshape(2, 3, 4))
    for _ in range(2):  # the first call gets copies, the second views
        assert_trees_close(run(f, x), twin(x))
    assert len(calls) >= 2


def test_writing_to_an_argument_is_an_error_and_changes_nothing():
    write = []

    def host(out, args, kwargs_dump):
        out[0][...] = 1
        if write:
            args[0][...] = 7

    op, x = forward_only(host), jnp.zeros(3)
    run(op, x)
    write.append(True)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="read-only"):
        run(op, x)
    assert_trees_close(x, np.zeros(3))


def test_the_return_value_is_ignored():
    def host(out, args, kwargs_dump):
        out[0][...] = 2 * args[0]
        return [args[0] + 100]

    assert_trees_close(forward_only(host)(np.ones(3)), [np.full(3, 2.0)])


def reshape_argument(x):
    try:
        x.resize((6,), refcheck=False)
    except ValueError as error:  # from NumPy 2.6 on, a read-only array cannot be reshaped this way
        assert "read-only" in str(error)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda out, args: args.pop(),
        lambda out, args: out.clear(),
        lambda out, args: args.append(args[0].copy()),
        lambda out, args: args.__setitem__(0, None),
        lambda out, args: reshape_argument(args[0]),
        lambda out, args: out[0].resize((3, 2), refcheck=False),
        lambda out, args: out[0].setflags(write=False),
    ],
    ids=["pop", "clear", "append", "replace", "reshape argument", "reshape output", "freeze"],
)
def test_what_a_host_function_does_to_its_lists_does_not_reach_the_next_call(meddle):
    def host(out, args, kwargs_dump):
        (y,), (x,) = out, args
        assert x.shape == y.shape == (2, 3)
        y[...] = 2 * x
        meddle(out, args)

    op, rows = jax.vmap(forward_only(host)), np.arange(24.0).reshape(4, 2, 3)
    for _ in range(2):
        assert_trees_close(op(rows), [2 * rows])


@pytest.mark.parametrize("n", [0, 1, 40])
def test_any_number_of_arguments(n):
    def host(out, args, kwargs_dump):
        out[0][...] = 1 + sum(i * a for i, a in enumerate(args))

    op = forward_only(host, lambda *args: (((), np.float64),))
    expected = [1.0 + sum(i * i for i in range(n))]
    assert_trees_close(op(*np.arange(float(n))), expected)
    assert_trees_close(jax.jit(op)(*np.arange(float(n))), expected)


def test_many_outputs_of_different_shapes():
    def host(out, args, kwargs_dump):
        for i, array in enumerate(out):
            array[...] = i * args[0]

    op = forward_only(host, lambda x: tuple(((i,), x.dtype) for i in range(40)))
    rows = np.array([1.0, 2.0])
    assert_trees_close(jax.vmap(op)(rows), [np.outer(i * rows, np.ones(i)) for i in range(40)])


@pytest.mark.parametrize(
    "x",
    [3, 1.5, 1 + 2j, np.float32(1.5), np.array(2, np.int16), np.arange(6.0)[::-2]],
    ids=["int", "float", "complex", "NumPy scalar", "0-d array", "strided array"],
)
def test_python_and_numpy_values_as_arguments(x):
    op = self_transposed()
    for f in (op, jax.jit(op)):
        result = f(x)
        assert type(result) is list and isinstance(result[0], jax.Array)
        assert_trees_close(result, [2 * np.asarray(x)])


def test_the_op_takes_a_docstring():
    op, other = self_transposed(), self_transposed()
    op.__doc__ = "Twice its argument."
    assert op.__doc__ == "Twice its argument." != other.__doc__


def test_what_an_abstract_function_gets():
    def abstract(x, *, axis):
        assert (x.shape, x.ndim, x.size) == ((2, 3), 2, 6)
        assert isinstance(x.dtype, np.dtype)
        result = jax.eval_shape(functools.partial(jnp.sum, axis=axis), x)
        return ((result.shape, result.dtype),)

    def host(out, args, kwargs_dump):
        out[0][...] = args[0].sum(**jaxbind.load_kwargs(kwargs_dump))

    op, rows = forward_only(host, abstract), np.arange(24.0).reshape(4, 2, 3)
    assert_trees_close(op(rows[0], axis=0), [rows[0].sum(0)])
    assert_trees_close(jax.vmap(lambda x: op(x, axis=1))(rows), [rows.sum(2)])


@pytest.mark.parametrize(
    "answer",
    [
        (((3,), jnp.float64),),
        (((3,), np.float64, None),),
        (((np.int64(3),), np.dtype("f8")),),
        [[[3], "float64"]],
    ],
    ids=["JAX class", "third item", "NumPy length", "lists"],
)
def test_what_an_abstract_function_may_answer(answer):
    op = forward_only(double, lambda x: answer)
    assert_trees_close(op(np.ones(3)), [np.full(3, 2.0)])


def test_abstract_functions_may_be_passed_by_keyword():
    linear = jaxbind.get_linear_call(double, double, abstract=like_first, abstract_T=like_first)
    nonlinear = jaxbind.get_nonlinear_call(
        double, (None, None), abstract=like_first, abstract_reverse=None
    )
    assert linear(1.0) == nonlinear(1.0) == [2.0]


class Doubler:
    __hash__ = None

    def __call__(self, out, args, kwargs_dump):
        double(out, args, kwargs_dump)


@pytest.mark.parametrize(
    "host",
    [functools.partial(double), Doubler(), Doubler().__call__],
    ids=["partial", "unhashable object", "method"],
)
def test_any_callable_is_a_host_function(host):
    op = self_transposed(host)
    assert jax.value_and_grad(lambda x: op(x)[0])(3.0) == (6.0, 2.0)


def test_the_name_shows_in_the_jaxpr():
    assert "my_solver" in str(jax.make_jaxpr(self_transposed(name="my_solver"))(1.0))


def test_an_abstract_function_may_return_a_generator():
    op = self_transposed(abstract=lambda *args: ((a.shape, a.dtype) for a in args))
    assert jax.grad(lambda x: op(x)[0])(1.0) == 2
