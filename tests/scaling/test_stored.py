"""What versions 2.0.0 and 2.1.0 exported and pickled still opens, and gives what it gave then."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from support.requirements import require

for name in ("autograd", "clang", "ducc0", "loky", "numba"):
    require(name)
from support import stored, stored_v2  # noqa: E402

WRITERS = {"v1": stored, "v2": stored_v2}
FOLDERS = {version: Path(__file__).with_name(f"stored_{version}") for version in WRITERS}
RESULTS = {
    (version, key): value
    for version, folder in FOLDERS.items()
    for key, value in np.load(folder / "results.npz").items()
}
PICKLED = [(v, key) for v, key in RESULTS if key not in (*WRITERS[v].CONTRIB, "own")]


@pytest.fixture(scope="module")
def programs():
    return {version: writer.programs() for version, writer in WRITERS.items()}


@pytest.fixture(scope="module")
def pickles():
    return {v: pickle.loads((folder / "ops.pickle").read_bytes()) for v, folder in FOLDERS.items()}


def assert_as_stored(actual, version, key):
    # As exact as finite differences were.
    np.testing.assert_allclose(actual, RESULTS[version, key], rtol=1e-8, atol=1e-8)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("version", "key"), RESULTS)
def test_an_exported_program(version, key, programs):
    assert key in programs[version]
    program = jax.export.deserialize(bytearray((FOLDERS[version] / f"{key}.bin").read_bytes()))
    assert_as_stored(program.call(stored.X), version, key)


@pytest.mark.parametrize(("version", "key"), PICKLED)
def test_a_pickled_op(version, key, pickles):
    writer = WRITERS[version]
    program = writer.every_derivative(key, writer.function_of(key, pickles[version][key]))
    assert_as_stored(jax.jit(program)(stored.X), version, key)


def test_pickled_kernels_and_bindings(pickles):
    unpickled = pickles["v1"]
    np.testing.assert_allclose(jax.grad(unpickled["numba"])(2.0), 12)
    assert repr(unpickled["ffi_target"]) == "jaxbind.native.ffi_target('stored')"
    assert unpickled["loaded"].cos.name == "cos"
    assert [f.__name__ for f in unpickled["contrib"]] == ["jv", "ive", "dct", "sqrtm", "eigsh"]
    (sky,) = unpickled["healpix"](np.array([[1.0, 0, 0, 0]]))
    np.testing.assert_allclose(sky, np.full((1, 12), (4 * np.pi) ** -0.5))
