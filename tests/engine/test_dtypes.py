"""Every dtype and shape crosses the boundary intact."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, forward_only, like_first, run, self_transposed

import jaxbind

pytestmark = pytest.mark.extension

DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex64 complex128 float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz
    float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""


@pytest.mark.parametrize("name", DTYPES.split())
def test_each_dtype_arrives_as_itself_and_returns_bit_for_bit(name):
    dtype = jnp.dtype(name)
    seen = set()

    def reverse(out, args, kwargs_dump):
        seen.update(a.dtype for a in out + args)
        out[0][...] = args[0][::-1]

    op = jax.jit(jax.vmap(forward_only(reverse)))
    x = np.array([[1, 0, 2], [4, 8, 0.5]]).astype(dtype)
    for _ in range(2):  # the first call gets copies, the second views
        (y,) = op(x)
        assert y.dtype == dtype
        assert np.asarray(y).tobytes() == x[:, ::-1].tobytes()
    assert seen == {dtype}


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "complex64"])
def test_derivatives_keep_their_dtype(name):
    op, x = self_transposed(), np.array([1, 2]).astype(jnp.dtype(name))
    tangent, cotangent = jax.jit(lambda x: (jax.jvp(op, (x,), (x,))[1], jax.vjp(op, x)[1]([x])))(x)
    for (y,) in (tangent, cotangent):
        assert y.dtype == x.dtype
        np.testing.assert_array_equal(np.asarray(y, complex), [2, 4])


@pytest.mark.parametrize("name", ["int4", "uint4", "float4_e2m1fn"])
def test_a_dtype_of_fewer_than_8_bits_is_refused(name):
    dtype = jnp.dtype(getattr(jnp, name))
    as_argument = self_transposed(abstract=lambda x: (((4,), np.float32),), name="packed")
    as_output = self_transposed(abstract=lambda x: (((4,), dtype),), name="packed")
    with pytest.raises((TypeError, ValueError), match="packed"):
        run(as_argument, np.ones(4, dtype))
    with pytest.raises((TypeError, ValueError), match="packed"):
        run(as_output, np.ones(4))


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2)], ids=str)
def test_scalar_and_empty_arrays(shape):
    op = self_transposed()

    @jax.jit
    def program(x):
        gradient = jax.grad(lambda x: jax.vmap(op)(x)[0].sum())(x)
        return op(x[0]), jax.vmap(op)(x), gradient

    x = np.ones((2, *shape))
    assert_trees_close(program(x), ([2 * x[0]], [2 * x], 2 * x))


def test_an_empty_argument_and_output_beside_full_ones():
    def host(out, args, kwargs_dump):
        out[1][...] = args[0].size + args[1]

    op = forward_only(host, lambda empty, x: like_first(empty) + like_first(x))
    empty, x = np.ones((2, 0)), np.array([1.0, 2.0])
    assert_trees_close(jax.vmap(op)(empty, x), [empty, x])


@pytest.mark.usefixtures("x64_off")
def test_with_x64_off_arguments_narrow_as_in_jax():
    op = self_transposed()
    assert_trees_close(op(np.ones(2)), [np.full(2, 2, np.float32)])
    assert_trees_close(op(3), [np.int32(6)])
    gradient = jax.jit(jax.grad(lambda x: jax.vmap(op)(x)[0].sum()))(np.ones((2, 3)))
    assert_trees_close(gradient, np.full((2, 3), 2, np.float32))


def test_one_op_serves_x64_on_and_off_in_turn():
    op = self_transposed()
    for x64, dtype in [(True, np.float64), (False, np.float32), (True, np.float64)]:
        with jax.enable_x64(x64):
            assert_trees_close(op(np.ones(2)), [np.full(2, 2, dtype)])


def assert_integer_zeros(array, dtype):
    assert array.dtype == dtype and not array.any()


def test_integer_outputs_beside_differentiable_ones():
    def sort(out, args, kwargs_dump):
        out[0][...] = np.argsort(args[0])
        out[1][...] = np.sort(args[0])

    def sort_jvp(out, args, kwargs_dump):
        x, tangent = args
        out[1][...] = tangent[np.argsort(x)]  # out[0] has no tangent to write

    def sort_vjp(out, args, kwargs_dump):
        x, order_cotangent, cotangent = args
        assert_integer_zeros(order_cotangent, np.int32)
        out[0][np.argsort(x)] = cotangent

    def abstract(x, *tangents):
        return (x.shape, np.int32), (x.shape, x.dtype)

    def program(f, rows):
        def loss(x):
            order, values = f(x)
            return (order * values**2).sum()

        forward = jax.vmap(jax.jacfwd(loss))(rows)
        return jax.vmap(f)(rows), forward, jax.grad(lambda r: jax.vmap(loss)(r).sum())(rows)

    def twin(x):
        return [jnp.argsort(x).astype(np.int32), jnp.sort(x)]

    op = jaxbind.get_nonlinear_call(sort, (sort_jvp, sort_vjp), abstract, like_first)
    rows = np.array([[3.0, 1.0, 2.0], [0.5, 4.0, -1.0]])
    assert_trees_close(*jax.jit(lambda rows: (program(op, rows), program(twin, rows)))(rows))
    assert jax.jvp(op, (rows[0],), (rows[0],))[1][0].dtype == jax.dtypes.float0


def test_an_integer_argument_that_is_not_fixed():
    def power(out, args, kwargs_dump):
        out[0][...] = args[0] ** args[1]

    def power_jvp(out, args, kwargs_dump):
        x, n, dx, dn = args
        assert_integer_zeros(dn, np.int16)
        out[0][...] = n * x ** (n - 1) * dx

    def power_vjp(out, args, kwargs_dump):
        x, n, cotangent = args
        out[0][...] = n * x ** (n - 1) * cotangent  # nobody asks for out[1]

    op = jaxbind.get_nonlinear_call(
        power, (power_jvp, power_vjp), like_first, lambda x, n, c: like_first(x) + like_first(n)
    )
    n = np.int16(3)
    assert jax.jvp(lambda x: op(x, n), (2.0,), (1.0,))[1] == [12.0]
    dx, dn = jax.grad(lambda x, n: op(x, n)[0], (0, 1), allow_int=True)(2.0, n)
    assert dx == 12.0 and dn.dtype == jax.dtypes.float0
