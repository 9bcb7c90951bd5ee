"""Results do not depend on the workers: they are those of a serial run, to the bit."""

import dataclasses
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run
from support.workers import ROWS, WEIGHTS, assert_same_bits, transformed, wave_op

import jaxbind

NATIVE = """
#include <jaxbind/kernel.h>
#include <unistd.h>
JAXBIND_KERNEL(tag) {
  const double x = *(const double*)call->args[0].data;
  if (x < 0) return jaxbind_fail(call, "is negative");
  *(double*)call->out[0].data = x + getpid();
  return 0;
}
"""


@pytest.fixture(params=["processes", "threads"])
def options(request):
    with ThreadPoolExecutor(3) as threads:
        yield (
            {"workers": 2}
            if request.param == "processes"
            else dict(workers=threads, thread_safe=True)
        )


@pytest.fixture(scope="module")
def serial():
    return transformed(wave_op())


def test_nested_vmaps_and_rules(options, serial):
    assert_same_bits(transformed(wave_op(**options)), serial)
    assert_trees_close(serial, transformed(lambda x, w: jnp.sin(x * w)))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, jnp.bfloat16])
def test_the_sum_for_an_unbatched_argument(dtype):
    def cotangent(**options):
        op = jaxbind.linear(lambda a, x: a * x, transpose=lambda a, y: a * y, fixed=0, **options)
        y, pull = jax.vjp(lambda x: jax.vmap(op, (0, None))(scales, x), scales[0])
        return y, pull(scales)

    values = np.random.default_rng(0).normal(size=(2, 300, 3)) * 100
    scales = (values[0] + 1j * values[1] if dtype == np.complex64 else values[0]).astype(dtype)
    assert_same_bits(cotangent(workers=2), cotangent())


def test_rows_run_in_the_same_other_processes():
    def pid(x):
        time.sleep(0.02)
        return np.float64(os.getpid())

    first, second = (jax.vmap(jaxbind.bind(pid, workers=2))(np.zeros(8)) for _ in range(2))
    assert set(first.tolist()) == set(second.tolist())
    assert len(set(first.tolist()) - {os.getpid()}) == 2


@pytest.mark.parametrize(("size", "n_tasks"), [(16, 64), (256, 256)])
def test_rows_share_tasks_unless_that_leaves_an_executors_workers_idle(size, n_tasks):
    class Cluster(ThreadPoolExecutor):
        """Its replies say that `size` workers take turns, and that a row takes 50 ms."""

        def submit(self, task):
            def answer(thread):
                reply = task()
                return dataclasses.replace(reply, thread=thread, seconds=0.05 * reply.count)

            tasks.append(task)
            return super().submit(answer, len(tasks) % size)

    tasks = []
    with Cluster(1) as cluster:
        program = jax.jit(jax.vmap(jaxbind.bind(np.negative, workers=cluster)))
        for _ in range(2):
            tasks.clear()
            assert_same_bits(program(np.ones(256)), -np.ones(256))
    assert len(tasks) == n_tasks


def test_many_rows_one_row_and_none():
    op = jaxbind.bind(np.negative, workers=2)
    for x in (np.arange(5000.0), np.ones((1, 2)), np.ones((0, 2)), np.ones((3, 0))):
        assert_same_bits(jax.vmap(op)(x), -x)


def test_pytrees_kwargs_residuals_in_place_and_inferred_types():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Model:
        x: np.ndarray
        power: int = dataclasses.field(metadata={"static": True})

    def f(model, *, shift):
        return {"y": model.x**model.power + shift["by"]}, np.int32(os.getpid())

    def vjp(args, out, cotangent, *, shift):
        assert out[1] != parent
        return (Model(2 * args[0].x * cotangent["y"], 2),)

    parent = os.getpid()
    op = jaxbind.bind(f, vjp=vjp, out="infer", residuals="infer", workers=2)
    loss = jax.value_and_grad(lambda x: op(Model(x, 2), shift={"by": 1.0})["y"].sum())
    assert_trees_close(jax.vmap(loss)(ROWS[0]), ((ROWS[0] ** 2 + 1).sum(1), 2 * ROWS[0]))
    in_place = jaxbind.bind(np.negative, inplace=True, workers=2)
    assert_same_bits(jax.vmap(in_place)(ROWS), -ROWS)


def test_a_native_kernel():
    op = jaxbind.bind(jaxbind.native.compile(NATIVE).tag, workers=2, on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="is negative\nThis was row 1 of 3"):
        tags = run(jax.vmap(op), np.array([0.5, -1, 0.25]))
    np.testing.assert_array_equal(tags % 1, [0.5, np.nan, 0.25])
    assert os.getpid() not in tags // 1


def test_a_call_sees_the_present_globals_folder_and_environment(tmp_path, monkeypatch):
    def f(x):
        with open("offset") as file:
            return x * scale[0] + float(file.read()) + float(os.environ.get("JAXBIND_OFFSET", 0))

    scale = [2.0]
    op = jax.jit(jaxbind.bind(f, workers=2))
    (tmp_path / "offset").write_text("10")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXBIND_OFFSET", "100")
    assert op(1.0) == 112
    scale[0] = 3.0
    monkeypatch.delenv("JAXBIND_OFFSET")
    assert op(1.0) == 13


def test_a_function_that_calls_jax_has_the_same_precision():
    op = jaxbind.bind(lambda x: np.asarray(jnp.asarray(x) / 3), workers=2)
    assert op(np.float64(1)) == 1 / 3


def test_shards_share_the_workers():
    mesh = jax.sharding.Mesh(jax.devices()[:4], "rows")
    rows = jax.device_put(ROWS[0], jax.NamedSharding(mesh, jax.P("rows")))

    def gradient(op):
        return jax.jit(jax.grad(lambda w: jax.vmap(op, (0, None))(rows, w).sum()))(WEIGHTS)

    assert_same_bits(gradient(wave_op(workers=2)), gradient(wave_op()))


@pytest.mark.parametrize(("here", "there"), [(2, None), (None, 2)])
def test_an_exported_program_does_not_depend_on_the_workers(here, there):
    op = wave_op(name="workers.wave", workers=here)
    program = jax.jit(jax.grad(lambda w: jax.vmap(op, (0, None))(ROWS[0], w).sum()))
    exported = jax.export.export(program, disabled_checks=jaxbind.export_checks())(WEIGHTS)
    wave_op(name="workers.wave", workers=there)
    assert_same_bits(exported.call(WEIGHTS), program(WEIGHTS))


def test_threads_overlap_only_if_the_op_is_thread_safe():
    alone, together = threading.Lock(), threading.Barrier(3, timeout=30)

    def unsafe(x):
        assert alone.acquire(blocking=False)
        time.sleep(0.02)
        alone.release()
        return x

    def safe(x):
        together.wait()
        return x

    with ThreadPoolExecutor(3) as threads:
        with pytest.warns(RuntimeWarning, match="take turns.*thread_safe=True"):
            assert_same_bits(run(jax.vmap(jaxbind.bind(unsafe, workers=threads)), WEIGHTS), WEIGHTS)
        op = jaxbind.bind(safe, workers=threads, thread_safe=True)
        assert_same_bits(jax.vmap(op)(WEIGHTS), WEIGHTS)


def test_check_accepts_it():
    jaxbind.check(wave_op(workers=2), ROWS[0, 0], WEIGHTS)
