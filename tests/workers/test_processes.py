"""The life of jaxbind's own processes, as a script without a `__main__` guard sees it."""

import importlib
import multiprocessing
import os
import signal
import time

import jax
import loky
import numpy as np
import pytest
from support.process import run_python
from support.workers import assert_ends

import jaxbind
from jaxbind._kernels.workers import payloads
from jaxbind._kernels.workers.processes import fork_server, resources

ENDS = """
import ctypes, os, pathlib, signal, subprocess, sys, threading, time
import jax, numpy as np, jaxbind

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
parent = os.getpid()

def f(x):
    child = subprocess.Popen(["sleep", "600"])
    with open("pids", "a") as file:
        print(os.getpid(), child.pid, file=file)
    if number := int(sys.argv[1]):
        os.kill(parent, number)
        ctypes.PyDLL(None).sleep(600)  # with the GIL held
    return np.float64(jax._src.xla_bridge.backends_are_initialized())

op = jax.jit(jax.vmap(jaxbind.bind(f, workers=1, calls_jax=sys.argv[2] == "True")))
try:
    try:
        print(op(np.zeros(1 if sys.argv[1] == "0" else 100000)).tolist())
    except jax.errors.JaxRuntimeError as error:
        print(error)
except KeyboardInterrupt:  # if the call ran on another thread, the main one gets this as well
    print("KeyboardInterrupt")
"""


@pytest.mark.parametrize(
    ("number", "waits"),
    [(0, True), (signal.SIGKILL, True), (signal.SIGINT, True), (signal.SIGINT, False)],
)
def test_nothing_outlives_the_parent(number, waits, tmp_path):
    (tmp_path / "script.py").write_text(ENDS)
    status = -number if number == signal.SIGKILL else 0
    done = run_python("script.py", int(number), waits, cwd=tmp_path, status=status, timeout=60)
    assert_ends(map(int, (tmp_path / "pids").read_text().split()))
    if number == signal.SIGINT:
        assert "KeyboardInterrupt" in done.stdout
    elif not number:
        assert (done.stdout, done.stderr) == ("[0.0]\n", "")


def test_blas_threads_share_the_cores(monkeypatch):
    op = jaxbind.bind(lambda x: np.float64(os.environ["OPENBLAS_NUM_THREADS"]), workers=2)
    assert 1 <= op(0.0) <= max(1, loky.cpu_count() // 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("MKL_NUM_THREADS", "64")
    limits = resources.environment_variables(8)
    assert (limits["OMP_NUM_THREADS"], limits["MKL_NUM_THREADS"]) == ("3", "8")


def test_an_op_made_after_a_reload_runs_the_new_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for factor in (2, 30):
        (tmp_path / "edited.py").write_text(f"def f(x): return {factor} * x")
        module = importlib.reload(importlib.import_module("edited"))
        assert jaxbind.bind(module.f, timeout=60)(1.0) == factor


@pytest.mark.parametrize("kind", ["own", "executor"])
def test_an_unbatched_argument_is_sent_once_to_each_worker(kind, monkeypatch):
    def f(x, table):
        time.sleep(0.03)
        return x + table[-1]

    def counting(payload, held):
        sent.append(without(payload, held))
        return sent[-1]

    table, x, sent, without = np.random.rand(1 << 17), np.arange(16.0), [], payloads.Payload.without
    monkeypatch.setattr(payloads.Payload, "without", counting)
    with loky.ProcessPoolExecutor(1) as executor:
        op = jax.vmap(jaxbind.bind(f, workers=2 if kind == "own" else executor), (0, None))
        for _ in range(2):
            np.testing.assert_array_equal(op(x, table), x + table[-1])
    assert sum(len(each.data or b"") > table.nbytes for each in sent) == (2 if kind == "own" else 1)


def test_a_worker_keeps_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(payloads, "_KEPT_BYTES", 20_000)
    cache, sent = payloads.PayloadCache(), [payloads.Payload.of(np.full(1000, n)) for n in range(6)]
    for n, payload in enumerate(sent):
        assert cache.open([payload])[0][0] == n
    assert cache.keys() == {payload.digest for payload in sent[-3:]}
    assert cache.open([sent[0].without(frozenset([sent[0].digest]))]) is None


def test_workers_draw_different_random_numbers_and_may_start_processes():
    def f(x):
        time.sleep(0.1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return np.array([os.getpid(), np.random.rand(), pool.apply(abs, (-2,))])

    pids, numbers, twos = jax.vmap(jaxbind.bind(f, out=np.zeros(3), workers=5))(np.zeros(5)).T
    assert len(set(pids.tolist())) == len(set(numbers.tolist())) == 5
    assert (twos == 2).all()


LIMITS = """
import atexit, ctypes, os, resource, signal, socket, time
import jax, numpy as np, psutil, jaxbind
from support.workers import assert_ends

def server(x):
    time.sleep(0.05)
    return np.float32(os.getppid())

def servers(workers):
    return set(jax.vmap(jaxbind.bind(server, workers=workers))(np.zeros(workers)).tolist())

socket.setdefaulttimeout(1e-6)
jaxbind.bind(np.negative)(1.0)
n_open = psutil.Process().num_fds()
resource.setrlimit(resource.RLIMIT_NOFILE, (n_open + 4, n_open + 70))
(first,) = servers(12)
workers = [each.pid for each in psutil.Process(int(first)).children()]
os.kill(int(first), signal.SIGKILL)
assert_ends(workers)
(second,) = servers(12)
assert first != second
try:
    servers(60)
except Exception as error:
    assert "Use fewer workers" in str(error), error
else:
    raise AssertionError

def leave_work_for_the_exit(x):
    atexit.register(os.write, 1, b"atexit, ")
    return ctypes.CDLL(None).puts(b"printed by C") * x

jaxbind.bind(leave_work_for_the_exit, workers=12)(1.0)
"""


def test_few_open_files_a_killed_fork_server_and_a_quiet_exit():
    done = run_python("-c", LIMITS, env={"PYTHONUNBUFFERED": ""})
    assert (done.stdout, done.stderr) == ("atexit, printed by C\n", "")


def test_workers_that_are_not_forked_as_on_macos(monkeypatch):
    monkeypatch.setattr(fork_server, "START_METHOD", "spawn")
    assert jaxbind.bind(np.negative, workers=7)(1.0) == -1
