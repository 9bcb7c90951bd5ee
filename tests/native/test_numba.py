"""Python functions that Numba compiles. Each signature costs a compilation, so there are few."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.native import assert_is_wave
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run
from support.requirements import require

import jaxbind
from jaxbind import native
from jaxbind.native._external.abi import ArrayStruct, CallStruct

require("numba")
import numba  # noqa: E402

X = np.array([0.5, -1.0, 2.0])


def wave(x, a):
    return a * np.sin(x)


def wave_jvp(x, a, y, dx, da, dy):
    for i in range(x.size):
        dy[i] = a * math.cos(x[i]) * dx[i] + da * math.sin(x[i])


def wave_vjp(x, a, y, dy, needed):
    return (a * np.cos(x) * dy if needed[0] else None), np.sum(y * dy) / a


def same(x):
    return x


@pytest.mark.extension
def test_functions_that_return_or_fill_their_results():
    f, jvp, vjp = map(native.numba, (wave, wave_jvp, wave_vjp))
    assert_is_wave(jaxbind.bind(f, jvp=jvp, vjp=vjp, thread_safe=True))


@pytest.mark.extension
def test_one_kernel_serves_each_dtype_and_rank():
    op = jaxbind.bind(pickle.loads(pickle.dumps(native.numba(same))))
    arrays = [np.complex64(1j), np.arange(6, dtype=np.uint8).reshape(2, 3), X > 0, X, X[:0]]
    for result, array in zip(jax.jit(lambda: list(map(op, arrays)))(), arrays):
        np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.extension
def test_an_exported_program_is_specialised_in_its_first_call():
    op = jaxbind.bind(np.negative, name="specialised late")
    export = jax.export.export(jax.jit(op), disabled_checks=jaxbind.export_checks())
    exported = export(3.0)
    jaxbind.bind(native.numba(lambda x: x * x), name="specialised late")
    assert exported.call(3.0) == 9
    jaxbind.bind(native.numba(lambda x: x.nothing), name="specialised late")
    with pytest.raises(jax.errors.JaxRuntimeError, match="Numba could not compile"):
        run(export(X).call, X)


def test_kwargs_arrive_by_name():
    def f(x, scale, shift=1.0, *, weights=None, mode="", sign=-1):
        return sign * scale * x * (1.0 if weights is None else weights[1]) + shift + len(mode)

    op = jaxbind.bind(native.numba(f))
    assert [op(3.0, scale=scale) for scale in (2.0, 5.0)] == [-5, -14]
    assert op(3.0, mode="abc", weights=(5, 7), scale=2, sign=True) == 46
    assert op(3.0, 2.0, 4.0, weights=None) == -2


def test_elementwise_functions_on_numbers_or_on_arrays():
    def on_arrays(x):
        return x[:], x[:]

    numbers = jaxbind.elementwise(native.numba(lambda x, a: 1 / x if a > 0 else a))
    assert_trees_close(
        numbers(X[:, None] - 2, X[:2]), np.array([[-2 / 3, -1], [-1 / 3, -1], [np.inf, -1]])
    )
    arrays = jaxbind.elementwise(native.numba(on_arrays), dtype=(np.float64, np.float32))
    assert_trees_close(arrays(np.eye(2)), (np.eye(2), np.eye(2, dtype=np.float32)))


def test_a_jitted_function_keeps_its_options_but_not_its_signature():
    @numba.njit("float64(float64[:], int64)", boundscheck=True)
    def pick(x, i):
        return x[i]

    op = jaxbind.bind(native.numba(pick), out=np.float64(0))
    assert op(X, 2) == X[2]
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="IndexError: index is out of bounds"):
        run(op, X, 3)


def test_own_batching_and_the_real_part_of_a_cotangent():
    def count_axes(x, out, batch_axes):
        out[0, 0] = out[1, 0] = batch_axes[0][0]

    def abstract(x, batch_axes):
        return ((x.shape, x.dtype, batch_axes and batch_axes[0][-1]),)

    op = jaxbind.get_linear_call(
        native.numba(count_axes), None, abstract, None, func_can_batch=True
    )
    assert_trees_close(jax.vmap(op, 1)(np.zeros((2, 1))), [np.ones((1, 2))])
    turn = native.numba(lambda z: (2 + 1j) * z)
    op = jaxbind.linear(turn, transpose=turn, out=np.complex128(0))
    expected = jax.linear_transpose(lambda x: (2 + 1j) * x, 1.0)(3 + 5j)
    assert_trees_close(jax.linear_transpose(op, 1.0)(3 + 5j), expected)


@pytest.mark.extension
def test_exceptions_are_never_swallowed():
    def careful(x):
        if x[0] < 0:
            raise ValueError("negative", x[0])
        return x[: x[0]]

    op = jax.jit(
        jax.vmap(jaxbind.bind(native.numba(careful), out=np.int8([0, 0]), thread_safe=True))
    )
    for row, message in [
        ([-4, 0], r"careful' failed: ValueError: \('negative', -4\)"),
        ([1, 0], r"result 0 has the shape \(1,\), but the op declares \(2,\)"),
        ([2, 128], "OverflowError: a result does not fit"),
    ]:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
            run(op, np.array([[2, 1], row, [2, 1]]))
    assert op(np.full((3, 2), 2)).tolist() == [[2, 2]] * 3


def overwrites(x):
    x[0] = 1
    return x


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (overwrites, X, "could not compile overwrites.* Arguments are read-only"),
        (lambda x, y, z: x, X, r"does not fit a call with 1 argument arrays, 1 outputs"),
        (lambda x: (x, x), X, "but the op has 1 outputs"),
        (lambda x: None, X, "returns none as result 0"),
        (lambda x: 1.0, X, "returns float64 as result 0, but the op declares float64 of rank 1"),
        (lambda x: 1j, 1.0, "returns complex128 as result 0"),
        (lambda x: 0.5, 1, "returns float64 as result 0, but the op declares int64"),
        (same, np.float16(1), "Numba has no float16"),
        (same, np.ones(1, jnp.bfloat16), "Numba has no bfloat16"),
        (same, np.ones(1, jnp.float8_e5m2), "Numba has no float8_e5m2"),
    ],
)
def test_mistakes_are_reported_before_anything_runs(function, x, message):
    with pytest.raises(TypeError, match=message):
        jax.jit(jaxbind.bind(native.numba(function))).lower(x)


def test_other_mistakes():
    with pytest.raises(TypeError, match="takes a function made with def or lambda"):
        native.numba(np.sin)
    with pytest.raises(TypeError, match=r"does not fit .* the kwargs \['scale'\]"):
        jaxbind.bind(native.numba(same))(1.0, scale=2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="If that parameter is meant as a kwarg"):
        run(jaxbind.bind(native.numba(lambda x, scale: x)), 1.0)


def test_a_cfunc_is_a_kernel():
    call_type, array_type = np.dtype(CallStruct), np.dtype(ArrayStruct)

    @numba.extending.intrinsic
    def pointer(_, address):
        def generate(context, builder, signature, values):
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return numba.types.voidptr(address), generate

    @numba.cfunc("intc(voidptr)")
    def triple(address):
        call = numba.carray(address, 1, call_type)[0]
        x = numba.carray(pointer(call.args), 1, array_type)[0].data
        y = numba.carray(pointer(call.out), 1, array_type)[0].data
        numba.carray(pointer(y), 1, np.float64)[0] = 3 * numba.carray(pointer(x), 1, np.float64)[0]
        return 0

    kernel = native.kernel(triple)
    assert jax.value_and_grad(jaxbind.linear(kernel, transpose=kernel))(2.0) == (6, 3)
