"""A mistake in an op's description or use is a Python error before anything runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import like_first, run

import jaxbind

NAME = "my_op"
X = np.ones(3)


@pytest.fixture
def host():
    """A host function that must never run."""
    calls = []
    yield lambda out, args, kwargs_dump: calls.append(None)
    assert calls == []


def refused(error, *words):
    """The error names the op, and says each of `words`, which are regular expressions."""
    pattern = "(?si)" + "".join(f"(?=.*(?:{word}))" for word in (NAME, *words))
    return pytest.raises(error, match=pattern)


def linear(f, f_T, abstract=like_first, abstract_T=like_first, **options):
    return jaxbind.get_linear_call(f, f_T, abstract, abstract_T, name=NAME, **options)


def nonlinear(f, rules, abstract=like_first, reverse=like_first, **options):
    return jaxbind.get_nonlinear_call(f, rules, abstract, reverse, name=NAME, **options)


def total(op):
    return lambda *args: op(*args)[0].sum()


def run_jitted(f, *args):
    """Without jit, JAX would run the op's value before it asks for the derivative."""
    return run(jax.jit(f), *args)


MALFORMED = {
    "None": None,
    "a bare pair": ((3,), np.float64),
    "an array": np.ones(3),
    "a string": "float64",
    "no dtype": (((3,),),),
    "dtype None": (((3,), None),),
    "swapped": ((np.float64, (3,)),),
    "negative length": (((-1,), np.float64),),
    "fractional length": (((2.5,), np.float64),),
    "length None": (((None,), np.float64),),
    "unknown dtype": (((3,), "float65"),),
    "object dtype": (((3,), object),),
    "string dtype": (((3,), "U4"),),
    "datetime dtype": (((3,), "M8[s]"),),
    "swapped bytes": (((3,), np.dtype(np.float64).newbyteorder()),),
    "bad second output": (((3,), np.float64), None),
}


@pytest.mark.parametrize("answer", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_abstract_result(host, answer):
    with refused((TypeError, ValueError), "abstract"):
        run(linear(host, host, lambda x: answer), X)
    with refused((TypeError, ValueError), "abstract"):
        run_jitted(jax.grad(total(linear(host, host, abstract_T=lambda c: answer))), X)


@pytest.mark.parametrize(
    "answer",
    [(((4,), np.float64),), (((3, 1), np.float64),), (((3,), np.float64),) * 2, ()],
    ids=["length", "rank", "too many", "too few"],
)
def test_a_reverse_abstract_result_that_does_not_match_the_arguments(host, answer):
    for op in (
        linear(host, host, abstract_T=lambda *args: answer),
        nonlinear(host, (host, host), reverse=lambda *args: answer),
    ):
        with refused((TypeError, ValueError), "abstract"):
            run_jitted(jax.grad(total(op)), X)


def test_an_exception_in_an_abstract_function_is_raised_as_it_is(host):
    def abstract(x):
        raise KeyError("grid")

    with pytest.raises(KeyError, match="grid"):
        linear(host, host, abstract)(X)


@pytest.mark.usefixtures("x64_off")
@pytest.mark.parametrize("dtype", [np.float64, jnp.complex128, np.int64])
def test_a_64_bit_answer_while_x64_is_off(host, dtype):
    op = linear(host, host, lambda x: ((x.shape, dtype),))
    for f in (op, jax.jit(op), jax.vmap(op)):
        with refused(TypeError, "jax_enable_x64"):
            run(f, X)


@pytest.mark.parametrize(("transposes", "abstracts"), [(1, 1), (3, 3), (2, 1), (1, 2)])
def test_a_wrong_number_of_transposes(host, transposes, abstracts):
    with refused((TypeError, ValueError), "transpose|f_T|abstract_T"):
        op = linear(host, (host,) * transposes, abstract_T=(like_first,) * abstracts)
        run_jitted(jax.grad(total(op), (0, 1)), X, X)


def test_transposes_are_counted_with_the_fixed_arguments(host):
    with refused((TypeError, ValueError), "fixed"):
        op = linear(host, (host, host), abstract_T=(like_first,) * 2, first_n_args_fixed=1)
        run_jitted(jax.grad(total(op), (1, 2)), X, X, X)


@pytest.mark.parametrize(
    "make",
    [
        lambda host: linear(None, host),
        lambda host: linear(host, "transpose"),
        lambda host: linear(host, host, abstract=None),
        lambda host: linear(host, host, first_n_args_fixed=-1),
        lambda host: linear(host, host, first_n_args_fixed=1.5),
        lambda host: linear(host, host, first_n_args_fixed=2),
        lambda host: nonlinear(host, host),
        lambda host: nonlinear(host, (host, host, host)),
    ],
    ids=[
        "no function",
        "transpose not callable",
        "no abstract function",
        "negative fixed",
        "fractional fixed",
        "more fixed than arguments",
        "one rule",
        "three rules",
    ],
)
def test_a_malformed_description(host, make):
    with refused((TypeError, ValueError)):
        run(make(host), X)


@pytest.mark.parametrize("value", ["text", None, {"a": X}, np.array([None])], ids=repr)
def test_an_argument_that_is_no_array(host, value):
    with refused(TypeError):
        run(linear(host, host), value)


def test_a_random_key_as_an_argument(host):
    with refused((TypeError, ValueError)):
        run(linear(host, host, lambda key: (((), np.float32),)), jax.random.key(0))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.vmap], ids=["plain", "vmap"])
class TestMissingRules:
    def test_transpose(self, host, wrap):
        with refused(NotImplementedError, "transpose|f_T"):
            run_jitted(jax.grad(total(wrap(linear(host, None)))), X)

    def test_one_of_several_transposes(self, host, wrap):
        op = linear(host, (None, host), abstract_T=(None, like_first))
        with refused(NotImplementedError, "transpose|f_T"):
            run_jitted(jax.grad(total(wrap(op))), X, X)

    @pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
    def test_both_derivatives(self, host, wrap, mode):
        with refused(NotImplementedError, "jvp|vjp"):
            run_jitted(mode(wrap(nonlinear(host, None, reverse=None))), X)

    def test_jvp(self, host, wrap):
        with refused(NotImplementedError, "jvp"):
            run_jitted(jax.jacfwd(wrap(nonlinear(host, (None, host)))), X)

    def test_vjp(self, host, wrap):
        with refused(NotImplementedError, "vjp"):
            run_jitted(jax.grad(total(wrap(nonlinear(host, (host, None))))), X)


def test_own_batching_needs_the_reverse_abstract_function_to_place_its_axes(host):
    def abstract(x, *tangents, batch_axes):
        return ((x.shape, x.dtype, batch_axes and 0),)

    for op in (
        linear(host, host, abstract, None, func_can_batch=True),
        nonlinear(host, (host, host), abstract, None, func_can_batch=True),
    ):
        with refused(NotImplementedError, "abstract"):
            run_jitted(jax.grad(total(jax.vmap(op))), X)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("argnums", [0, (0, 1)], ids=str)
def test_differentiating_a_fixed_argument(host, mode, argnums):
    for op in (
        linear(host, host, first_n_args_fixed=1),
        linear(host, (None, host), abstract_T=(None, like_first), first_n_args_fixed=1),
        nonlinear(host, (host, host), first_n_args_fixed=1),
    ):
        with refused(NotImplementedError, "fixed", "stop_gradient"):
            run_jitted(mode(op, argnums), X, X)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_a_second_derivative_of_a_nonlinear_op(host, outer, inner):
    with refused(NotImplementedError, "second"):
        run_jitted(outer(inner(nonlinear(host, (host, host)))), X)


def test_transposing_what_is_not_linear(host):
    bilinear = linear(host, (host, host), abstract_T=(like_first, like_first))
    for f in (nonlinear(host, (host, host)), lambda x: bilinear(x, x)):
        with refused((NotImplementedError, TypeError, ValueError), "linear"):
            run_jitted(jax.linear_transpose(f, X), [X])


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacfwd])
@pytest.mark.parametrize("nest", [lambda k: k, lambda k: {"a": [k]}], ids=["bare", "nested"])
def test_a_traced_kwarg(host, transform, nest):
    op = linear(host, host)
    with refused(TypeError, "tolerance", "static_argnames"):
        run(transform(lambda k: op(X, tolerance=nest(k))), X)


def test_an_anonymous_op_is_named_after_its_function():
    def integrate(out, args, kwargs_dump):
        pass

    op = jaxbind.get_linear_call(integrate, None, lambda x: None, None)
    with pytest.raises((TypeError, ValueError)) as caught:
        op(X)
    assert integrate.__qualname__ in str(caught.value)


@pytest.mark.parametrize("value", [None, b"bytes", 3])
def test_load_kwargs_refuses_what_is_no_dump(value):
    with pytest.raises(TypeError, match="load_kwargs"):
        jaxbind.load_kwargs(value)
