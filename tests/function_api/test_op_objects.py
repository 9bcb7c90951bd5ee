"""An op as a Python object: its name, copies of it, its memory and its lock."""

import copy
import functools
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import scipy.fft
import scipy.special
from support.ops import assert_trees_close, run

import jaxbind

X = np.array([0.3, 0.9])


def square_vjp(args, out, cotangent):
    return (2 * args[0] * cotangent,)


@functools.partial(jaxbind.bind, vjp=square_vjp)
def square(x):
    """Squares."""
    return x * x


def jv_slope(v, x):
    return (jv(v - 1, x) - jv(v + 1, x)) / 2


jv = jaxbind.elementwise(scipy.special.jv, derivatives=[None, jv_slope])
dct = jaxbind.linear(scipy.fft.dct, transpose=scipy.fft.idct)


def test_an_op_keeps_its_functions_name_and_docstring():
    assert (square.__name__, square.__doc__, square.__module__) == ("square", "Squares.", __name__)
    assert (jv.__name__, jv.__doc__) == ("jv", scipy.special.jv.__doc__)
    assert "mylib.sin" in str(jax.make_jaxpr(jaxbind.bind(np.sin, name="mylib.sin"))(X))


def test_kwargs_can_be_static_argnames():
    result = jax.jit(dct, static_argnames="norm")(X, norm="ortho")
    assert_trees_close(result, scipy.fft.dct(X, norm="ortho"))


@pytest.mark.parametrize(
    "call",
    [
        functools.partial(jv, 1),
        functools.partial(dct, norm="ortho"),
        jaxbind.bind(np.square, vjp=square_vjp, batching="expand_dims"),
    ],
)
def test_pickling(call):
    assert_trees_close(jax.jacrev(pickle.loads(pickle.dumps(call)))(X), jax.jacrev(call)(X))


def test_a_decorated_function_pickles_by_name_and_a_copy_is_the_op():
    assert pickle.loads(pickle.dumps(square)) is square
    assert copy.deepcopy({"op": dct})["op"] is copy.copy(dct) is dct


@pytest.mark.cpu_only
def test_inplace_functions_write_straight_into_the_result():
    addresses = []

    def f(x, out):
        addresses.append((x.ctypes.data, out.ctypes.data))
        np.negative(x, out=out)

    op, x = jaxbind.bind(f, inplace=True), jax.numpy.ones(1000)
    run(op, x)  # the first call gets copies
    y = run(op, x)
    assert addresses[1] == (x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer())


@pytest.mark.parametrize("thread_safe", [False, True])
def test_thread_safe_decides_whether_calls_overlap(thread_safe):
    barrier, met = threading.Barrier(2), []

    def f(x):
        try:
            barrier.wait(60 if thread_safe else 0.2)
            met.append(True)
        except threading.BrokenBarrierError:
            met.append(False)
        return x

    op = jaxbind.bind(f, thread_safe=thread_safe)
    inputs = [jax.device_put(X, device) for device in jax.devices("cpu")[:2]]
    programs = [jax.jit(op).lower(x).compile() for x in inputs]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, programs, inputs))
    assert met == [thread_safe] * 2


def test_inspect_reads_its_signature():
    def scaled(x, *, factor=2):
        return factor * x

    buffers = jaxbind.get_linear_call(scaled, scaled, scaled, scaled)
    assert str(inspect.signature(jaxbind.bind(scaled))) == "(x, *, factor=2)"
    assert list(inspect.signature(buffers).parameters) == ["args", "kwargs"]
