"""What version 2.0.0 exported and pickled still opens, and gives what it gave then."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from support.requirements import require

require("ducc0")
require("numba")
from support import stored  # noqa: E402

FOLDER = Path(__file__).with_name("stored_v1")
RESULTS = dict(np.load(FOLDER / "results.npz"))


@pytest.fixture(scope="module")
def programs():
    return stored.programs()


@pytest.fixture(scope="module")
def unpickled():
    return pickle.loads((FOLDER / "ops.pickle").read_bytes())


def assert_as_stored(actual, key):
    # As exact as finite differences were.
    np.testing.assert_allclose(actual, RESULTS[key], rtol=1e-8, atol=1e-8)


@pytest.mark.cpu_only
@pytest.mark.parametrize("key", RESULTS)
def test_an_exported_program(key, programs):
    assert key in programs
    program = jax.export.deserialize(bytearray((FOLDER / f"{key}.bin").read_bytes()))
    assert_as_stored(program.call(stored.X), key)


@pytest.mark.parametrize("key", sorted(RESULTS.keys() - stored.CONTRIB.keys() - {"own"}))
def test_a_pickled_op(key, unpickled):
    program = stored.every_derivative(key, stored.function_of(key, unpickled[key]))
    assert_as_stored(jax.jit(program)(stored.X), key)


def test_pickled_kernels_and_bindings(unpickled):
    np.testing.assert_allclose(jax.grad(unpickled["numba"])(2.0), 12)
    assert repr(unpickled["ffi_target"]) == "jaxbind.native.ffi_target('stored')"
    assert unpickled["loaded"].cos.name == "cos"
    assert [f.__name__ for f in unpickled["contrib"]] == ["jv", "ive", "dct", "sqrtm", "eigsh"]
    (sky,) = unpickled["healpix"](np.array([[1.0, 0, 0, 0]]))
    np.testing.assert_allclose(sky, np.full((1, 12), (4 * np.pi) ** -0.5))
