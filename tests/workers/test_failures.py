"""Rows that raise, crash or hang."""

import ctypes
import os
import signal
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run
from support.process import isolated
from support.workers import assert_ends

import jaxbind

X = np.array([1.0, 4.0, -9.0, 16.0])
ignore_failures = pytest.mark.filterwarnings("ignore::jaxbind.FailedCallWarning")


@pytest.fixture(params=["serial", "broadcast_all", "expand_dims", "processes", "threads"])
def options(request):
    with ThreadPoolExecutor(2) as threads:
        yield {
            "serial": {},
            "processes": {"workers": 2},
            "threads": {"workers": threads, "thread_safe": True},
        }.get(request.param, {"batching": request.param})


def root_op(**options):
    def scaled_root(x, scale):
        if np.any(x < 0):
            raise ArithmeticError("no real root")
        return scale * np.sqrt(x)

    def vjp(args, out, cotangent):
        x, scale = args
        return cotangent * scaled_root(x, scale) / (2 * x), cotangent * scaled_root(x, 1.0)

    return jax.vmap(jaxbind.bind(scaled_root, vjp=vjp, **options), (0, None))


def test_a_failed_row_is_nan_and_is_reported_once(options):
    op = root_op(on_error="nan", **options)
    told = r"(?s)raised ArithmeticError.*in scaled_root.*row 2 of 4\. It was called on: -9; 2\b"
    with pytest.warns(jaxbind.FailedCallWarning, match=told):
        np.testing.assert_array_equal(op(X, 2.0), [2, 4, np.nan, 8])
    with warnings.catch_warnings(action="error"):
        masked = jax.grad(lambda *args: jnp.nansum(op(*args)), (0, 1))(X, np.float64(2))
        assert_trees_close(masked, (np.array([1, 0.5, 0, 0.25]), np.float64(7)))
        unmasked = jax.grad(lambda *args: jnp.sum(op(*args)), (0, 1))(X, 2.0)
    np.testing.assert_array_equal(unmasked[0], [1, 0.5, np.nan, 0.25])
    assert np.isnan(unmasked[1])


@ignore_failures
def test_a_broken_contract_and_keyboard_interrupt_always_raise(options):
    def interrupted(x):
        raise KeyboardInterrupt

    for f, message in [(lambda x: np.ones(7), "never broadcast"), (interrupted, "KeyboardInt")]:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
            run(jax.vmap(jaxbind.bind(f, on_error="nan", **options)), X)


def test_an_error_reads_as_it_does_without_workers():
    def message(**options):
        with pytest.raises(ERRORS_AFTER_SUCCESS) as caught:
            run(jax.vmap(root_op(**options), (0, None)), X.reshape(2, 2), 2.0)
        return str(caught.value)

    assert message(workers=2) == message()
    assert "This was row (1, 0) of (2, 2)" in message()


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_an_error_cancels_the_remaining_rows(kind, tmp_path):
    def f(x):
        (tmp_path / str(x)).touch()
        time.sleep(0.03)
        return 1 / int(x)

    with ThreadPoolExecutor(2) as threads:
        op = jaxbind.bind(f, workers=2 if kind == "processes" else threads, thread_safe=True)
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="ZeroDivisionError"):
            run(jax.vmap(op), np.arange(200.0))
    assert len(list(tmp_path.iterdir())) < 100
    assert kind == "threads" or op(2.0) == 0.5


def test_a_crash_costs_only_its_own_row():
    def f(x):
        if x == 700:
            ctypes.string_at(0)
        if x == 701:
            os.system("sleep 600 &")  # keeps the worker's pipes open
            os._exit(3)
        return x, np.int32(1), np.True_, x * 1j

    op = jaxbind.bind(f, out="infer", workers=2, on_error="nan")
    x = np.arange(1000.0)  # so quick that many share a task
    told = r"worker process \((SIGSEGV|exit status 3)\).\nThis was row (70[01]) of 1000.* on: \2"
    with pytest.warns(jaxbind.FailedCallWarning, match=told):
        values, integers, flags, complexes = run(jax.vmap(op), x)
    stands = (x != 700) & (x != 701)
    np.testing.assert_array_equal(values, np.where(stands, x, np.nan))
    assert (integers == stands).all() and (flags == stands).all()
    assert (np.isnan(complexes.imag) != stands).all()


def test_a_killed_worker_is_replaced():
    def pid(x):
        if x < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.float64(os.getpid())

    op = jaxbind.bind(pid, workers=2)
    idle = int(op(0.0))
    os.kill(idle, signal.SIGKILL)
    assert int(op(0.0)) != idle
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"crashed its worker process \(SIGKILL\)"):
        run(op, -1.0)


def test_a_timeout_ends_the_row_and_its_executables(tmp_path):
    def f(x):
        if x == 2:
            children = [subprocess.Popen(["sleep", "600"], start_new_session=s) for s in (0, 1)]
            (tmp_path / "pids").write_text(f"{os.getpid()} {children[0].pid} {children[1].pid}")
            ctypes.PyDLL(None).sleep(600)  # with the GIL held
        time.sleep(0.3)  # together the rows take longer than one may
        return x

    op = jaxbind.bind(f, timeout=1, on_error="nan")
    with pytest.warns(jaxbind.FailedCallWarning, match="after timeout=1 seconds.\nThis was row 2"):
        np.testing.assert_array_equal(jax.vmap(op)(np.arange(7.0)), [0, 1, np.nan, 3, 4, 5, 6])
    assert_ends(map(int, (tmp_path / "pids").read_text().split()))


@isolated
def test_a_worker_that_is_killed_while_it_sends_a_result_blocks_nothing():
    tmp_path = Path(tempfile.mkdtemp(dir=os.environ["JAXBIND_CACHE_DIR"]))
    parent = os.getpid()

    def f(x):
        if not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            # The parent stands still while the pipe fills, and while the worker dies.
            worker = os.getpid()
            script = f"kill -STOP {parent}; sleep 0.5; kill -KILL {worker}; kill -CONT {parent}"
            subprocess.Popen(["sh", "-c", script], start_new_session=True)
            while psutil.Process(parent).status() != psutil.STATUS_STOPPED:
                pass
        return np.full(1 << 20, x)

    op = jaxbind.bind(f, out=jax.ShapeDtypeStruct((1 << 20,), float), workers=1)
    assert (op(3.0) == 3).all()
