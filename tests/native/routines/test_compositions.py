"""A column-major routine under each transformation and keyword."""

import functools
import json
import pickle
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support.ops import assert_trees_close
from support.process import run_python

import jaxbind

SOURCE = """
module sums
contains
  subroutine running(a, w, y)
    real(8), intent(in) :: a(:, :), w
    real(8), intent(out) :: y(size(a, 1), size(a, 2))
    if (w < 0) stop
    do j = 1, size(a, 2)
      y(:, j) = w * sum(a(:, :j), 2)
    end do
  end subroutine
  subroutine adjoint(w, y, a)
    real(8), intent(in) :: w, y(:, :)
    real(8), intent(out) :: a(size(y, 1), size(y, 2))
    do j = 1, size(y, 2)
      a(:, j) = w * sum(y(:, j:), 2)
    end do
  end subroutine
end module
"""
A = np.random.default_rng(0).normal(size=(8, 2, 3))


@functools.cache
def routine(name="running"):
    return jaxbind.native.routine(SOURCE, name, language="fortran")


def twin(a, w):
    return w * jnp.cumsum(a, 1)


def vjp(args, out, cotangent):
    return (routine("adjoint")(args[1], cotangent),)


def linear():
    return jaxbind.linear(routine(), transpose=routine("adjoint"), fixed=1)


def transformed(f):
    def loss(a):
        return jnp.sum(jax.vmap(f, (None, 0))(a, jnp.arange(3.0)) ** 3)

    return jax.vmap(f, (2, None))(A, 2.0), jax.vmap(jax.grad(loss))(A[:2])


OPS = {
    "adjoint": lambda: jaxbind.bind(routine(), vjp=vjp, fixed=1),
    "linear": linear,
    "pickled": lambda: pickle.loads(pickle.dumps(linear())),
    "differences": lambda: jaxbind.bind(routine(), finite_differences=True),
    "workers": lambda: jaxbind.bind(routine(), finite_differences=True, workers=1),
}


@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients(name):
    op = OPS[name]()
    assert_trees_close(*jax.jit(lambda: (transformed(op), transformed(twin)))(), 1e-7)


def test_a_row_that_stops_gives_nan():
    op = jaxbind.bind(routine(), on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="stop"):
        rows = np.asarray(jax.vmap(op)(A[:2], jnp.array([-1.0, 1.0])))
    assert np.isnan(rows[0]).all() and np.allclose(rows[1], twin(A[1], 1.0))


def test_sharding():
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,))
    rows = jax.device_put(A, NamedSharding(mesh, P("rows")))

    def gradient(f):
        return jax.jit(jax.grad(lambda a: jnp.sum(jax.vmap(f, (0, None))(a, 2.0) ** 3)))

    assert "all-gather" not in gradient(linear()).lower(rows).compile().as_text()
    assert_trees_close(gradient(linear())(rows), gradient(twin)(A), 1e-12)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_programs_of_other_platforms(platform):
    test = f"{__file__}::test_values_and_gradients[linear]"
    run_python(
        "-m", "pytest", "-p", "no:cacheprovider", test, env={"JAXBIND_TEST_PLATFORM": platform}
    )


def test_export_with_symbolic_shapes():
    op = jaxbind.bind(routine(), name="running sums")
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, n"), np.float64)
    exported = jax.export.export(jax.jit(op), disabled_checks=jaxbind.export_checks())(shape, 2.0)
    assert_trees_close(exported.call(A[0], 2.0), twin(A[0], 2.0), 1e-14)


def test_a_bundle_holds_one_library_that_stands_alone(tmp_path):
    op = linear()
    jaxbind.export(jax.grad(lambda a: jnp.sum(op(a, 2.0) ** 2)), A[0], path=tmp_path / "b")
    with zipfile.ZipFile(tmp_path / "b") as bundle:
        first, second = json.loads(bundle.read("manifest.json"))["kernels"]
        assert first["library"] == second["library"]
        path = bundle.extract(first["library"], tmp_path)
    assert routine().project.build.path.encode() not in (tmp_path / first["library"]).read_bytes()
    kernel = getattr(jaxbind.native.load(path), first["symbol"])
    assert_trees_close(jaxbind.bind(kernel)(A[0].T, 2.0).T, twin(A[0], 2.0), 1e-14)
