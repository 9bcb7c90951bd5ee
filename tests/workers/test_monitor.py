"""`jaxbind.monitor`. The oracle is the function's own count of its runs."""

import gc
import os
import re
import sys
import time
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, run
from support.workers import ROWS, square_command, wave_op

import jaxbind
from jaxbind._monitor import progress

pytestmark = [
    pytest.mark.extension,
    pytest.mark.filterwarnings("ignore::jaxbind.FailedCallWarning"),
]
X = np.arange(1.0, 7.0)

COPY = """
#include <jaxbind/kernel.h>
JAXBIND_KERNEL(copy) { return *(double*)call->out[0].data = *(double*)call->args[0].data, 0; }
"""


def test_a_program_that_was_compiled_before(anywhere):
    op = wave_op(**anywhere)
    program = jax.jit(jax.value_and_grad(lambda *args: jax.vmap(op)(*args).sum()))
    program(*ROWS)
    with jaxbind.monitor() as outer:
        run(program, *ROWS)
        with jaxbind.monitor() as inner:
            run(program, *ROWS)
    run(program, *ROWS)
    assert (inner[op].calls, inner[op].rule_calls, inner[op].failures) == (8, 8, 0)
    assert (outer[op].calls, outer[op].rule_calls) == (16, 16)


def test_probes_failures_and_seconds(anywhere, tmp_path):
    def f(x):
        with (tmp_path / "runs").open("a") as file:
            file.write("x" if x == 2 else ".")
        time.sleep(0.002)
        return np.sin(x) if x != 2 else 1 / 0

    with jaxbind.monitor() as m:
        op = jaxbind.bind(f, finite_differences=True, on_error="nan", **anywhere)
        run(jax.vmap(jax.value_and_grad(op)), X[:3])
    runs = (tmp_path / "runs").read_text()
    assert (m[op].calls, m[op].rule_calls, m[op].failures) == (len(runs), 0, runs.count("x"))
    assert m[op].calls > 6 and m[op].failures and m[op].seconds >= 0.002 * len(runs)


def test_each_inexact_derivative_counts_although_one_warns():
    op = jaxbind.bind(lambda x: np.floor(x) + x, finite_differences=True)
    slope = jax.jit(jax.grad(op))
    with pytest.warns(jaxbind.InexactDerivativeWarning) as caught, jaxbind.monitor() as m:
        for x in (1.0, 1.5, 1.0, 1.0):
            run(slope, x)
    assert (m[op].inexact, len(caught)) == (3, 1)


def test_a_row_that_ends_its_call(anywhere):
    op = jaxbind.bind(lambda x: 1 / int(x - 2), **anywhere)
    with pytest.raises(ERRORS_AFTER_SUCCESS), jaxbind.monitor() as m:
        run(jax.vmap(op), X)
    assert m[op].failures == 1 <= m[op].calls <= len(X)
    assert not progress._is_running(op._definition.activity.function)


def test_crashes_and_timeouts():
    def f(x):
        time.sleep(600 * (x == 3))
        return x if x != 2 else os._exit(1)

    op = jaxbind.bind(f, timeout=0.5, on_error="nan")
    with jaxbind.monitor() as m:
        run(jax.vmap(op), X[:4])
    assert m[op].failures == 2 and m[op].calls >= 4 and m[op].seconds >= 0.5


def test_each_kind_of_code_and_source():
    def pair(g, x):
        return g(x), lambda seeds: (np.cos(x) * seeds[0],)

    copy = jaxbind.native.compile(COPY).copy
    with_rules = [
        jaxbind.linear(copy, transpose=copy),
        jaxbind.linear(copy, transpose=copy, thread_safe=True),
        jaxbind.bind(np.sin, jacobian=lambda args, out: (np.cos(args[0]),)),
        jaxbind.bind(np.sin, autodiff=jaxbind.Autodiff(vjp=pair)),
        jaxbind.bind(lambda x: (x, x), residuals=object, vjp=lambda args, out, c: (c,)),
        jaxbind.bind(square_command(), vjp=lambda args, out, c: (2 * args[0] * c,)),
    ]
    with_jax = [
        jaxbind.elementwise(np.sin, derivatives=[jnp.cos]),
        jaxbind.implicit(lambda x0: np.sqrt(2), lambda x: x**2 - 2),
    ]
    ops = [*with_rules, *with_jax]
    with jaxbind.monitor() as m:
        run(jax.jit(lambda x: [jax.vmap(jax.value_and_grad(op))(x) for op in ops]), X)
    assert [m[op].calls for op in ops] == [6] * len(ops)
    assert all(m[op].rule_calls for op in with_rules)
    assert not any(m[op].rule_calls for op in with_jax)


def test_it_waits_for_a_program_that_runs_in_the_background():
    op = jaxbind.bind(lambda x: time.sleep(0.02) or x, calls_jax=False)
    program = jax.jit(lambda x: jax.vmap(op)((x @ x)[0, :4]))
    results = [program(np.ones((300, 300)))]
    with jaxbind.monitor() as m:
        results.append(program(np.ones((300, 300))))
    assert m[op].calls == 4


def test_the_table_has_the_ops_that_ran_and_keeps_none_alive():
    idle = jaxbind.bind(np.cos)
    with jaxbind.monitor() as m:
        op = jaxbind.bind(np.sin, name="a long name")
        run(jax.vmap(op), np.ones(12))
        op = weakref.ref(op)
    gc.collect()
    assert op() is None and m[idle].calls == 0
    assert re.sub(r"\d\.\d{3}", "0.000", str(m)).splitlines() == [
        "op           calls  rule_calls  seconds  failures  inexact",
        "a long name     12           0    0.000         0        0",
    ]


def test_the_bar_shows_a_long_batch_while_it_runs(monkeypatch, capsys):
    def f(x):
        # Each row waits until the bar has shown the rows before it.
        deadline = time.monotonic() + 30
        while f"| {x - 1:.0f}/6 [" not in "".join(shown):
            assert time.monotonic() < deadline
            time.sleep(0.005)
            shown.append(capsys.readouterr().err)
        return 1 / int(x - 2)

    shown, quick = [], jaxbind.bind(np.sin, name="quick")
    with jaxbind.monitor(progress=True):
        run(quick, X)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "LONG_SECONDS", 0.02)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.01)
    with jaxbind.monitor(progress=True) as m:
        run(jax.vmap(op := jaxbind.bind(f, name="slow", on_error="nan")), X)
    assert m[op].failures == 1
    assert re.search(r"slow:  50%.* 3/6 \[[\d:]+<[\d:]+, .* 1 failed\]", "".join(shown))
    assert "| 6/6 [" in "".join(shown) + capsys.readouterr().err


def test_bad_input(monkeypatch):
    with jaxbind.monitor() as m:
        with pytest.raises(RuntimeError, match="open already"), m:
            pass
        with pytest.raises(TypeError, match="without jit or grad"):
            m[jax.jit(jaxbind.bind(np.sin))]
        with pytest.raises(ValueError, match="XLA calls by itself"):
            m[jaxbind.bind(jaxbind.native.ffi_target("negate"))]
    with pytest.raises(TypeError, match="True or False"):
        jaxbind.monitor(jaxbind.bind(np.sin))
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[progress\]"):
        jaxbind.monitor(progress=True)
