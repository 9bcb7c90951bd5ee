"""`residuals=object` and `need_residuals`, on a sparse solve whose oracle is a dense one."""

import functools
import gc
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import splu
from support.ops import assert_trees_close, run
from support.process import isolated, needs_resident_bytes, resident_bytes

import jaxbind
from jaxbind._kernels.python import objects

pytestmark = pytest.mark.extension

X = np.array([0.3, 0.8, 1.4])
ROWS = np.outer(np.arange(1.0, 5), X)


def matrix(x):
    return scipy.sparse.diags_array([-1.0, 3 + x, -0.5], offsets=[-1, 0, 1], shape=(len(x),) * 2)


def twin(x):
    return jnp.linalg.solve(jnp.diag(3 + x) - jnp.eye(3, k=-1) - jnp.eye(3, k=1) / 2, jnp.ones(3))


def solver(log=None, **options):
    def solve(x):
        log is None or log.append(threading.get_ident())
        factors = splu(matrix(x).tocsc())
        return factors.solve(np.ones_like(x)), factors

    return jaxbind.bind(
        solve,
        residuals=object,
        jvp=lambda args, out, t: out[1].solve(-out[0] * t[0]),
        vjp=lambda args, out, c: (-out[0] * out[1].solve(c, trans="T"),),
        **options,
    )


def looped(f, x):
    return jax.lax.scan(lambda x, _: (f(x), None), x, length=5)[0].sum()


COMPOSITIONS = {
    "both modes": lambda f: (jax.jacfwd(f)(X), jax.jacrev(f)(X)),
    "vmap of grad": lambda f: jax.vmap(jax.jacrev(f))(ROWS),
    "grad of vmap": lambda f: jax.grad(lambda x: (jax.vmap(f)(x) ** 2).sum())(ROWS),
    "scan": lambda f: jax.grad(lambda x: looped(f, x))(X),
    "checkpoint": lambda f: jax.grad(lambda x: looped(jax.checkpoint(f), x))(X),
    "linearize": lambda f: jax.vmap(jax.linearize(f, X)[1])(ROWS),
}


@pytest.mark.parametrize("max_objects", [64, 1], ids=["kept", "dropped"])
def test_compositions(max_objects, monkeypatch):
    monkeypatch.setattr(objects, "MAX_OBJECTS", max_objects)
    actual, expected = (
        jax.jit(lambda f=f: {name: compose(f) for name, compose in COMPOSITIONS.items()})()
        for f in (solver(), twin)
    )
    assert_trees_close(actual, expected)


def test_the_second_order_by_differences_and_check():
    op = solver(finite_differences=True, out="infer")
    assert_trees_close(jax.jit(jax.hessian(op))(X), jax.hessian(twin)(X), 1e-7)
    assert not jaxbind.check(op, X).findings


def test_a_gradient_and_fifty_gauss_newton_products_factorise_once():
    log = []
    op = solver(log)

    def step(f, x):
        y, jvp = jax.linearize(f, x)
        vjp = jax.linear_transpose(jvp, x)
        return jax.lax.fori_loop(0, 50, lambda _, v: v + vjp(jvp(v))[0], vjp(y)[0])

    assert_trees_close(jax.jit(lambda x: step(op, x))(X), step(twin, X))
    assert len(log) == 1


def test_a_pullback_that_is_called_much_later_from_many_threads():
    log = []
    op = solver(log)
    pullback, gradient = jax.vjp(op, X)[1], jax.jit(jax.vmap(jax.jacrev(op)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: run(gradient, ROWS), range(40)))
        late = list(pool.map(lambda _: pullback(X), range(4)))
    assert_trees_close(results, [jax.vmap(jax.jacrev(twin))(ROWS)] * 40)
    assert_trees_close(late, [jax.vjp(twin, X)[1](X)] * 4)
    assert len(set(log)) == 1


@pytest.mark.parametrize("batching", ["expand_dims", "broadcast_all"])
def test_the_object_of_a_whole_batch_serves_only_those_rows(batching):
    op = jaxbind.bind(
        lambda x: (np.sin(x), lambda c: np.cos(x) * c),
        residuals=object,
        vjp=lambda args, out, c: (out[1](c),),
        batching=batching,
    )

    def program(f):
        pullbacks = jax.vmap(lambda x: jax.vjp(f, x)[1])(ROWS)
        reversed_rows = jax.tree.map(lambda rows: rows[::-1], pullbacks)
        row_by_row = jax.lax.map(lambda pullback: pullback(X), pullbacks)
        return jax.vmap(jax.jacrev(f))(ROWS), jax.vmap(lambda p: p(X))(reversed_rows), row_by_row

    assert_trees_close(jax.jit(lambda: program(op))(), program(jnp.sin))


@pytest.mark.parametrize("residuals", [object, "infer"])
def test_need_residuals(residuals):
    log = []

    def f(x, need_residuals):
        log.append(need_residuals)
        return np.sin(x), np.cos(x) if need_residuals else None

    op = jaxbind.bind(f, residuals=residuals, vjp=lambda args, out, c: (out[1] * c,))
    jax.eval_shape(op, X)
    for program, expected, needs in [
        (op, np.sin(X), [False]),
        (jax.jit(jax.jacrev(op)), np.diag(np.cos(X)), [True]),
        (jax.jit(lambda x: jax.vjp(op, x)[0]), np.sin(X), [False]),
        (jax.jacrev(jax.jit(op)), np.diag(np.cos(X)), [True]),
    ]:
        log.clear()
        assert_trees_close(run(program, X), expected)
        assert log == needs


def test_objects_are_freed_on_their_thread_and_with_their_op():
    made, freed = [], []

    class State:
        def __del__(self):
            freed.append(threading.get_ident())

    def f(x):
        made.append(threading.get_ident())
        return x, State()

    op = jaxbind.bind(f, residuals=object, vjp=lambda args, out, c: (c,))
    for _ in range(10):
        run(jax.grad(op), 1.0)
    assert len(freed) >= 8 and set(freed) == set(made) and len(set(made)) == 1
    (thread,) = [each for each in threading.enumerate() if each.ident == made[0]]
    reference = weakref.ref(op)
    del op
    for _ in range(3):
        gc.collect()
        run(jax.jit(jaxbind.bind(np.sin)), 1.0)  # lets the extension release what XLA has dropped
    thread.join(30)
    assert reference() is None and freed == made


class Solver:
    def run(self, x):
        self.x = x.copy()
        return x**2

    def slope(self):
        return 2 * self.x


class CompiledSolver:
    """Its state is where Python cannot see it."""

    def run(self, x):
        HIDDEN[id(self)] = x.copy()
        return x**2

    def slope(self):
        return 2 * HIDDEN[id(self)]


HIDDEN, SOLVER, WORK = {}, Solver(), np.empty(3)


def into_work_array(x):
    np.multiply(2, x, out=WORK)
    return x**2, lambda view=WORK[:]: view


def through_a_module(x, module=types.ModuleType("solver")):  # noqa: B008
    module.slope = 2 * x
    return x**2, functools.partial(lambda modules: modules[0].slope, [module])


def through_a_jax_array(x, state={}):  # noqa: B006
    state["slope"] = jax.device_put(2 * x)
    return x**2, lambda: np.asarray(state["slope"])


def reusing(solver, holder=lambda solver: solver.slope):
    return lambda x: (solver.run(x), holder(solver))


def reusing_unless_told(x, need_residuals, solver=CompiledSolver()):  # noqa: B008
    return solver.run(x), solver.slope if need_residuals else None


@pytest.mark.parametrize(
    "f",
    [
        reusing(Solver()),
        reusing(CompiledSolver()),
        reusing(CompiledSolver(), lambda solver: lambda: solver.slope()),
        lambda x: (SOLVER.run(x), lambda: SOLVER.slope()),
        into_work_array,
        through_a_module,
        through_a_jax_array,
        reusing_unless_told,
    ],
    ids=[
        "method",
        "hidden state",
        "closure",
        "global",
        "work array",
        "module",
        "jax",
        "need_residuals",
    ],
)
def test_an_object_that_f_reuses_serves_only_its_latest_call(f):
    op, other = (
        jaxbind.bind(f, residuals=object, vjp=lambda args, out, c: (out[1]() * c,))
        for _ in range(2)
    )
    assert_trees_close(jax.grad(lambda x: jax.vmap(op)(x).sum())(ROWS), 2 * ROWS)
    for interruption in (op, jax.jacrev(other)):
        pullback = run(jax.vjp, op, X)[1]
        run(interruption, 5 * X)
        assert_trees_close(pullback(X), (2 * X**2,))


def scale_in_place(state, c):
    state["slope"] *= c
    return state["slope"]


def scale_one_element(state, c):
    product = state["slope"] * c
    state["slope"][-7] = 0
    return product


def negate(state, c):
    return -np.negative(state["slope"], out=state["slope"]) * c


def accumulate(state, c):
    state["total"] = state.get("total", 0) + state["slope"] * c
    return state["total"]


def reverse(state, c):
    state["tape"].reverse()
    return state["tape"][0] * state["slope"] * c


def replace(state, c):
    state["slope"] = state["slope"] * c
    return state["slope"]


@pytest.mark.parametrize("size", [8, 2 * 509 * 8])
@pytest.mark.parametrize(
    "rule",
    [
        scale_in_place,
        scale_one_element,
        negate,
        replace,
        accumulate,
        reverse,
        lambda s, c: s.pop("slope") * c,
    ],
)
def test_a_rule_that_changes_its_object_spoils_no_other_row(rule, size):
    op = jaxbind.bind(
        lambda x: (x**2, {"slope": 2 * x, "tape": [7.0, 1.0]}),
        residuals=object,
        vjp=lambda args, out, c: (rule(out[1], c),),
    )
    x, seeds = np.linspace(1, 2, size), np.outer([2.0, 3, 4], np.ones(size))
    assert_trees_close(jax.vmap(jax.vjp(op, x)[1])(seeds), (2 * x * seeds,))


def test_shared_constants_and_a_cache_cost_no_second_run():
    runs, constant = [], matrix(X).tocsr()

    def f(x):
        runs.append(1)
        return constant @ x**2, {"matrix": constant, "x": x, "slope": None}

    def vjp(args, out, c):
        state = out[1]
        if state["slope"] is None:
            state["slope"] = 2 * state["x"]
        return (state["slope"] * (state["matrix"].T @ c),)

    op = jaxbind.bind(f, residuals=object, vjp=vjp)
    actual, expected = (
        jax.jacrev(jax.vmap(g))(ROWS) for g in (op, lambda x: constant.toarray() @ x**2)
    )
    assert_trees_close(actual, expected)
    assert len(runs) == len(ROWS)


def test_on_workers():
    op = jaxbind.bind(
        lambda x: (np.sin(x), lambda c: np.cos(x) * c),
        residuals=object,
        vjp=lambda args, out, c: (out[1](c),),
        workers=2,
    )
    assert_trees_close(jax.vmap(jax.jacrev(op))(ROWS), jax.vmap(jax.jacrev(jnp.sin))(ROWS))


@needs_resident_bytes
@isolated
def test_factors_do_not_leak_and_the_process_exits_cleanly():
    op, x = solver(), np.ones(5000)
    gradient = jax.jit(jax.grad(lambda x: op(x).sum()))
    sizes = []
    for _ in range(2):
        for _ in range(100):
            run(gradient, x)
        sizes.append(resident_bytes())
    assert sizes[1] - sizes[0] < 10 << 20


def test_refusals():
    with pytest.raises(ValueError, match="residuals=object is for Python functions"):
        jaxbind.bind(np.sin, residuals=object, jax_jvp=lambda *_: 0)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"must return \(result, residuals\)"):
        run(jaxbind.bind(np.sin, residuals=object), X)
