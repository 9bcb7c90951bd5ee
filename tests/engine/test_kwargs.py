"""Kwargs are captured by value, with their types, at the call."""

import collections
import dataclasses
import enum
import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import forward_only, run, self_transposed

import jaxbind

Point = collections.namedtuple("Point", "x y")
Mode = enum.IntEnum("Mode", "FAST EXACT")


@dataclasses.dataclass
class Options:
    tolerance: float


@pytest.fixture
def echo():
    """Call one op with the kwarg `k`, and return what its host function saw."""
    seen = []

    def host(out, args, kwargs_dump):
        seen.append(jaxbind.load_kwargs(kwargs_dump)["k"])
        out[0][...] = 0

    op = forward_only(host)

    def echo(k):
        run(op, 0.0, k=k)
        return seen.pop()

    return echo


@pytest.mark.parametrize(
    "values",
    [
        [1, 1.0, True, 1 + 0j, np.int32(1), np.float32(1), np.float64(1), Mode.FAST],
        [0.0, -0.0, 0, False, None, "", b""],
        [(1, 2), [1, 2], (1.0, 2), (True, 2), Point(1, 2)],
        [{"a": 1}, {"a": 1.0}, {1: "a"}, {True: "a"}, {"a": [1]}, {"a": (1,)}],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1, b=2)],
        [{1}, {1.0}, frozenset({1}), frozenset({True})],
        [np.zeros(2), np.zeros(2, np.int64), np.zeros((2, 1)), np.zeros(4, np.float32)],
        [-1, -2, 2**61 - 2, 2**70],  # hash(-1) == hash(-2)
        [np.float32, np.dtype("float32"), "float32"],
        [slice(1), slice(1.0), range(1), ...],
        [Options(1), Options(1.0), Options(2)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_values_that_compare_or_hash_alike_stay_apart(echo, values):
    for value in values + values:
        seen = echo(value)
        assert (type(seen), repr(seen)) == (type(value), repr(value))


def test_values_stay_apart_within_one_program():
    def host(out, args, kwargs_dump):
        out[0][...] = [int, float, bool].index(type(jaxbind.load_kwargs(kwargs_dump)["k"]))

    op = forward_only(host)
    assert jax.jit(lambda x: [op(x, k=k)[0] for k in (1, 1.0, True)])(0.0) == [0, 1, 2]


def test_abstract_functions_see_each_value_too():
    def abstract(x, *, k):
        return (((), np.asarray(k).dtype),)

    op = forward_only(lambda out, args, _: out[0].fill(1), abstract)
    assert [op(0.0, k=k)[0].dtype for k in (1, 1.0, True)] == [np.int64, np.float64, np.bool_]


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ([1, 2], lambda v: v.append(3)),
        ({"a": [1]}, lambda v: v["a"].append(2)),
        (([1],), lambda v: v[0].clear()),
        ({1}, lambda v: v.add(2)),
        (np.zeros(3), lambda v: v.fill(1)),
        (bytearray(b"a"), lambda v: v.extend(b"b")),
        (Options(0.1), lambda v: setattr(v, "tolerance", 0.2)),
    ],
    ids=["list", "dict", "tuple", "set", "array", "bytearray", "object"],
)
def test_a_value_changed_between_calls_is_a_new_value(echo, value, change):
    assert repr(echo(value)) == repr(value)
    change(value)
    assert repr(echo(value)) == repr(value)


def test_one_changed_element_of_a_large_array_is_seen(echo):
    array = np.zeros(100_000)
    echo(array)
    array[54_321] = 1
    np.testing.assert_array_equal(echo(array), array)


def scale_by_sum():
    def host(out, args, kwargs_dump):
        out[0][...] = np.sum(jaxbind.load_kwargs(kwargs_dump)["k"]) * args[0]

    return self_transposed(host)


@pytest.mark.parametrize("make", [list, np.array])
def test_a_later_change_does_not_reach_an_earlier_call(make):
    op, k = scale_by_sum(), make([1.0, 2.0])
    lowered = jax.jit(lambda x: op(x, k=k)).lower(1.0)
    _, pullback = jax.vjp(lambda x: op(x, k=k)[0], 1.0)
    k[0] = 100.0
    assert lowered.compile()(1.0) == [3.0]
    assert pullback(1.0) == (3.0,)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6)[::-2],
        np.array(1.5),
        np.array([1, 2], jnp.bfloat16),
        np.array(["a", "bc"]),
        np.array([None, "a"], object),
        np.ones((0, 2)),
    ],
    ids=["transposed", "strided", "0-d", "bfloat16", "strings", "objects", "empty"],
)
def test_arrays_keep_their_shape_dtype_and_values(echo, array):
    seen = echo(array)
    assert (seen.shape, seen.dtype, seen.tolist()) == (array.shape, array.dtype, array.tolist())


def test_a_concrete_jax_array(echo):
    np.testing.assert_array_equal(echo(jnp.arange(3.0)), np.arange(3.0))


def test_what_cannot_be_copied_goes_by_identity(echo):
    for value in [lambda: 1, lambda: 2, threading.Lock(), threading.Lock(), np]:
        assert echo(value) is value
        assert echo({"inside": [value]})["inside"][0] is value


def test_short_lived_lambdas_are_not_confused_when_an_address_is_reused(echo):
    assert [echo(lambda i=i: i)() for i in range(5)] == list(range(5))


@pytest.mark.extension
def test_each_load_is_fresh_all_the_way_down():
    seen = []

    def host(out, args, kwargs_dump):
        for _ in range(2):
            kwargs = jaxbind.load_kwargs(kwargs_dump)
            seen.append(repr(kwargs))
            kwargs.pop("n")
            kwargs["nested"]["list"].append(2)
            kwargs["nested"]["tuple"][0].clear()
            kwargs["array"] += 1
        out[0][...] = 0

    kwargs = {"array": np.zeros(2), "n": 1, "nested": {"list": [1], "tuple": ([1],)}}
    before = repr(kwargs)
    op = forward_only(host)
    run(jax.vmap(lambda x: op(x, **kwargs)), np.ones(3))
    assert seen == [before] * 6
    assert repr(kwargs) == before


def test_an_abstract_function_cannot_change_what_the_host_function_sees():
    def abstract(x, *, k):
        k.append(100)
        return ((x.shape, x.dtype),)

    def host(out, args, kwargs_dump):
        out[0][...] = sum(jaxbind.load_kwargs(kwargs_dump)["k"])

    k = [1, 2]
    assert forward_only(host, abstract)(0.0, k=k) == [3.0]
    assert k == [1, 2]


def test_a_large_array_is_shared_read_only(echo):
    array = np.zeros(64 * 1024 + 1, np.uint8)
    assert not echo(array).flags.writeable
    assert array.flags.writeable


def test_any_name_will_do():
    seen = []

    def host(out, args, kwargs_dump):
        seen.append(jaxbind.load_kwargs(kwargs_dump))
        out[0][...] = 0

    kwargs = dict.fromkeys(["self", "name", "out", "f", "op", "call", "_x", "ünï code"], 1)
    run(forward_only(host), 0.0, **kwargs)
    assert seen == [kwargs]


def test_static_argnames():
    op = jax.jit(scale_by_sum(), static_argnames="k")
    assert [op(1.0, k=k) for k in (2, (2, 3), 2)] == [[2.0], [5.0], [2.0]]


def test_an_equal_value_compiles_nothing_new(echo, caplog):
    def value():
        return {"list": [1, float("nan")], "array": np.arange(3), "options": Options(0.1)}

    with jax.log_compiles():
        echo(value())
        assert "Compiling" in caplog.text
        caplog.clear()
        echo(value())
    assert "Compiling" not in caplog.text


def test_an_object_that_the_function_changes_is_the_same_in_every_call():
    def noisy(out, args, kwargs_dump):
        out[0][...] = args[0] * jaxbind.load_kwargs(kwargs_dump)["tools"][0].normal()

    op = self_transposed(noisy)
    (rows,) = jax.vmap(lambda x: op(x, tools=[np.random.default_rng(0)]))(np.ones(9))
    np.testing.assert_array_equal(rows, np.full(9, np.random.default_rng(0).normal()))


def test_an_object_that_only_some_rows_change_is_the_same_in_every_row():
    def host(out, args, kwargs_dump):
        options = jaxbind.load_kwargs(kwargs_dump)["options"]
        out[0][...] = options.tolerance
        if args[0] == 5:
            options.tolerance = -1.0

    op, options = forward_only(host), types.SimpleNamespace(tolerance=0.5)
    (rows,) = jax.vmap(lambda x: op(x, options=options))(np.arange(9.0))
    np.testing.assert_array_equal(rows, np.full(9, 0.5))
