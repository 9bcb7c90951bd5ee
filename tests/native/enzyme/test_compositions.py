"""Generated derivatives under each transformation, with each kind of parameter."""

import functools
import json
import os
import pickle
import resource
import subprocess
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support.enzyme import X, assert_derivatives, in_c, spoil
from support.ops import assert_trees_close
from support.process import isolated, needs_resident_bytes, resident_bytes

import jaxbind

pytestmark = pytest.mark.filterwarnings("error")

SOURCE = """
module sums
contains
  subroutine running(a, w, picks, power, y, work, count)
    real(8), intent(in) :: a(:, :), w
    integer, intent(in) :: picks(size(a, 2)), power
    real(8), intent(inout) :: y(size(a, 1), size(a, 2)), work(size(a, 1))
    integer, intent(out) :: count
    if (w < 0) stop 'negative'
    work = 0
    do j = 1, size(a, 2)
      work = work + a(:, picks(j))**power
      y(:, j) = y(:, j) * sin(w * work)
    end do
    count = sum(picks)
  end subroutine
end module
"""
A, PICKS = np.random.default_rng(0).normal(size=(8, 2, 3)), np.array([3, 1, 1], np.int32)


@functools.cache
def bound(**options):
    roles = {"work": "scratch"}
    routine = jaxbind.native.routine(SOURCE, "running", language="fortran", parameters=roles)
    return jaxbind.bind(routine, autodiff="enzyme", **options)


def of(op):
    return lambda a, w: op(a, w, PICKS, jnp.cos(a), power=3)[0]


def twin(a, w):
    return jnp.cos(a) * jnp.sin(w * jnp.cumsum(a[:, PICKS - 1] ** 3, 1))


def gradient(f):
    return jax.grad(lambda a, w=0.5: jnp.sum(f(a, w) ** 3))


def sharded(f):
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,))
    return jax.jit(jax.vmap(gradient(f)))(jax.device_put(A, NamedSharding(mesh, P("rows"))))


def scanned(f):
    step = jax.checkpoint(lambda a, w: (f(a, w), None))
    return jax.grad(lambda a, w: jax.lax.scan(step, a, w)[0].sum(), (0, 1))(A[0], X)


TRANSFORMATIONS = {
    "jacfwd": lambda f: jax.jacfwd(f, (0, 1))(A[0], 0.5),
    "vmap of grad": lambda f: jax.vmap(gradient(f))(A),
    "grad of vmap": lambda f: gradient(jax.vmap(f, (None, 0)))(A[0], X),
    "hessian": lambda f: jax.hessian(f, (0, 1))(A[0], 0.5),
    "forward twice": lambda f: jax.jacfwd(jax.jacfwd(f), 1)(A[0], 0.5),
    "reverse twice": lambda f: jax.jacrev(gradient(f))(A[0]),
    "reverse of forward": lambda f: jax.jacrev(jax.jacfwd(f, 1))(A[0], 0.5),
    "empty": lambda f: gradient(f)(A[0, :0]),
    "scan": scanned,
    "sharded": sharded,
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations(name):
    run = TRANSFORMATIONS[name]
    assert_trees_close(*jax.jit(lambda: (run(of(bound())), run(twin)))(), 1e-10)


@pytest.mark.parametrize("options", [{"fixed": 1}, {"thread_safe": True}, {"workers": 1}], ids=str)
def test_keywords(options):
    op = pickle.loads(pickle.dumps(bound(**options)))
    assert_trees_close(*(jax.jit(jax.vmap(gradient(f)))(A) for f in (of(op), twin)), 1e-10)


def test_float32_arrays_with_a_routine_in_double_precision(x64_off):
    a = A[0].astype(np.float32)
    assert_trees_close(*(jax.jit(gradient(f))(a) for f in (of(bound()), twin)), 1e-4)


def test_a_row_that_stops_gives_nan():
    with pytest.warns(jaxbind.FailedCallWarning, match="negative"):
        rows = jax.jit(jax.vmap(gradient(of(bound(on_error="nan")))))(A[:2], np.array([-1, 0.5]))
        rows.block_until_ready()
    assert np.isnan(rows[0]).all() and np.allclose(rows[1], gradient(twin)(A[1]))


def test_export_with_symbolic_shapes():
    f = gradient(of(bound(name="running sums")))
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m, 3"), np.float64)
    exported = jax.export.export(jax.jit(f), disabled_checks=jaxbind.export_checks())(shape)
    assert_trees_close(exported.call(A[0]), gradient(twin)(A[0]), 1e-10)


def test_a_bundle_holds_a_gradient_with_its_check(tmp_path, monkeypatch):
    spoil(monkeypatch, "((double*)p[2])[0] += 1;")
    op = in_c("for (int i = 0; i < n; i++) y[i] = x[i] * x[i];")
    f = jax.grad(lambda x: op(x).sum())
    with pytest.raises(ValueError, match="first call the function once"):
        jaxbind.export(f, X, path=tmp_path / "bundle")
    f(X)
    jaxbind.export(f, X, path=tmp_path / "bundle")
    with zipfile.ZipFile(tmp_path / "bundle") as bundle:
        entry = json.loads(bundle.read("manifest.json"))["kernels"][-1]
        path = bundle.extract(entry["library"], tmp_path)
    needed = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
    assert os.environ["JAXBIND_CACHE_DIR"] not in needed
    vjp = getattr(jaxbind.native.load(path), entry["symbol"])
    stored = jaxbind.bind(np.square, vjp=vjp)
    np.testing.assert_allclose(jax.grad(lambda x: stored(x).sum())(X), 2 * X)


def test_workers_use_the_parents_build(tmp_path, monkeypatch):
    (path := tmp_path / "f.c").write_text("double f(double x) { return x * x; }")
    op = jaxbind.bind(jaxbind.native.routine(path, "f"), autodiff="enzyme", workers=1)
    gradient = jax.jit(jax.grad(op)).lower(3.0).compile()
    path.write_text("double f(double x) { return x * x * x; }")
    assert gradient(3.0) == 6


def test_a_third_derivative_is_refused():
    with pytest.raises(NotImplementedError, match=r"no third derivative.*stops at the second"):
        jax.make_jaxpr(jax.hessian(gradient(of(bound()))))(A[0])


def test_several_files_in_single_precision(tmp_path):
    (tmp_path / "main.f").write_text(
        "      subroutine f(n, x, y)\n      real x(n), y(n)\n      do 10 i = 1, n\n"
        "   10 y(i) = x(1) * bump(x(i))\n      end\n"
    )
    (tmp_path / "bump.c").write_text(
        "#include <math.h>\nfloat bump_(float* x) { return expf(-*x); }"
    )
    roles = {"x": "in", "y": "out"}
    routine = jaxbind.native.routine(sorted(tmp_path.iterdir()), "f", parameters=roles)
    op = jaxbind.bind(routine, autodiff="enzyme")
    assert_derivatives(op, lambda x: x[0] * jnp.exp(-x), X.astype(np.float32), 2, 1e-5)


def test_a_struct_and_a_return_value():
    source = """typedef struct { double scale, shift[2]; int power; } Law;
    double f(const Law* law, double x) { return law->scale * (x + law->shift[law->power]) * x; }"""
    op = jaxbind.bind(
        jaxbind.native.routine(source, "f", parameters={"law": "in"}), autodiff="enzyme"
    )

    def f(x):
        return op({"scale": x[0], "shift": x[1:3], "power": np.int32(1)}, x[3])

    assert_derivatives(f, lambda x: x[0] * (x[3] + x[2]) * x[3])


def test_elementwise():
    source = """#include <math.h>
    double f(double a, float b, int* sign) { *sign = a > b; return exp(a * b) + a * a * b; }"""
    routine = jaxbind.native.routine(source, "f", parameters={"sign": "out"})
    op = jaxbind.elementwise(routine, autodiff="enzyme")

    def outer(f):
        return lambda x: f(x[:, None], x[:3] / 2)

    twin = outer(lambda a, b: jnp.exp(a * b) + a * a * b)
    assert_derivatives(outer(lambda a, b: op(a, b)[1]), twin, order=2, tolerance=1e-5)
    with pytest.raises(NotImplementedError, match="stops at the second"):
        jax.make_jaxpr(jax.hessian(jax.grad(lambda a: op(a, 1.0)[1])))(1.0)


@needs_resident_bytes
@isolated
def test_memory_levels_off_though_enzyme_leaks():
    op = in_c(
        "std::vector<double> w(x, x + n); for (int i = 0; i < n; i++) y[i] = w[i] * w[n - 1 - i];",
        "#include <vector>\n",
        "c++",
    )
    step = jax.grad(lambda x: op(x).sum())
    loop = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda _, x: step(x) / 2, jnp.ones(2000)))
    loop(100).block_until_ready()
    before = resident_bytes()
    np.testing.assert_array_equal(loop(10_000), 1)
    assert resident_bytes() - before < 8 << 20  # a leaked vector alone would be 160 MB


@isolated
def test_ten_thousand_steps_fit_in_memory():
    op = in_c(
        "for (int i = 0; i < n; i++) y[i] = x[i]; for (int k = 0; k < 100; k++) "
        "for (int i = 0; i < n; i++) y[i] -= 1e-4 * y[i] * y[i];"
    )
    step = jax.checkpoint(lambda u, _: (op(u), None))
    gradient = jax.jit(
        jax.grad(lambda u, count: jax.lax.scan(step, u, length=count)[0].sum()), static_argnums=1
    )
    u = np.linspace(0.5, 1, 4096)
    gradient(u, 1).block_until_ready()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # The steps solve u' = -u**2 up to t = 1. One tape for all of them would take 328 MB.
    np.testing.assert_allclose(gradient(u, 100), 1 / (1 + u) ** 2, rtol=1e-3)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 64 << 10  # KiB
