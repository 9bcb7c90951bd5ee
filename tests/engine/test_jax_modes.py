"""JAX's debugging modes and tools see a bound op as they see any other."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, serialize_executable
from support import scaling
from support.ops import assert_trees_close

import jaxbind

X, W = scaling.example(4, 3), scaling.example(3)


def program(f):
    return jax.value_and_grad(lambda w: jnp.sum(jax.vmap(f, (0, None))(X, w) ** 2))(W)


@pytest.mark.parametrize(
    "mode",
    [
        jax.disable_jit,
        jax.checking_leaks,
        jax.ensure_compile_time_eval,
        lambda: jax.debug_nans(True),
        lambda: jax.enable_checks(True),
    ],
)
def test_modes(mode):
    op, expected = scaling.op("buffer"), program(scaling.twin)
    with mode():
        assert_trees_close([program(op), jax.jit(lambda: program(op))()], [expected] * 2)


def test_debug_nans_finds_a_nan_from_a_kernel():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="jaxbind"):
        jaxbind.bind(lambda x: x * np.nan)(W)


def test_checkify():
    error, result = checkify.checkify(lambda: program(scaling.op("buffer")), checkify.all_checks)()
    assert error.get() is None
    assert_trees_close(result, program(scaling.twin))


def test_a_serialized_executable_loads_in_its_own_process():
    compiled = jax.jit(scaling.op("buffer")).lower(W, W).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=jax.devices()[:1]
    )
    assert_trees_close(loaded(W, W), scaling.twin(W, W))


def test_a_name_stays_text():
    assert_trees_close(jaxbind.bind(np.negative, name='{"é\0\ud800\n')(W), -W)
    assert_trees_close(jax.jit(jax.vmap(jaxbind.bind(np.negative, name="a/\0")))(W), -W)


def test_the_name_is_in_the_metadata_that_profiles_show():
    op = jaxbind.linear(np.negative, transpose=np.negative, name="my.solver")
    text = jax.jit(jax.value_and_grad(lambda x: op(x).sum())).lower(W).compile().as_text()
    assert len(re.findall(r'custom-call\(.*op_name="[^"]*my\.solver', text)) == 2
