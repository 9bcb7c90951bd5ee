"""Each guard meets a derivative that has been spoilt for it, or a tool that fails."""

import sys

import jax
import numpy as np
import pytest
from support.enzyme import X, in_c, spoil
from support.process import run_python

import jaxbind
from jaxbind.native._enzyme import generation, runner, tools

SQUARES = "for (int i = 0; i < n; i++) y[i] = x[i] * x[i];"


def gradient(op, x=X):
    return jax.jit(jax.grad(lambda x: op(x).sum()))(x).block_until_ready()


# The pointers are x, y, and then their shadows.
SPOILT = {
    "reverse": ([True], "P(2)[1] *= 1.01;", "disagrees with its forward mode"),
    "both": ([True, False], "EACH P(2)[k] *= 1.1, P(3)[k] *= 1.1;", "disagrees with finite diff"),
    "value": ([False], "P(1)[0] += 1e-3;", "where the routine computes"),
    "state": ([False], "static int runs; P(3)[0] += runs++;", "hidden state"),
    "crash": ([True], "*(volatile int*)0 = 0;", "vjp crashed"),
    "hang": ([True], "for (;;);", "vjp had not finished"),
}


@pytest.mark.parametrize("name", SPOILT)
def test_a_spoilt_derivative_is_an_error(name, monkeypatch):
    modes, code, message = SPOILT[name]
    macros = "\n#define P(k) ((double*)p[k])\n#define EACH for (int k = 0; k < v[0]; k++)\n"
    spoil(monkeypatch, macros + code, modes)
    monkeypatch.setattr(runner, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(runner, "_TIMEOUT_FACTOR", 0)
    op = in_c(SQUARES, on_error="nan")  # which must not hide it
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"(?s)'f'.*{message}.*jvp= and vjp="):
            gradient(op, np.linspace(0.5, 2, 65))  # too many for forward mode to take over


def test_a_kink_is_a_warning():
    op = in_c("for (int i = 0; i < n; i++) y[i] = x[i] > 1 ? 3 * x[i] - 2 : x[i];")
    with pytest.warns(jaxbind.InexactDerivativeWarning, match="could not verify.*'f'.*kink"):
        np.testing.assert_array_equal(gradient(op, np.array([1.0, 2])), [1, 3])


def test_each_shape_is_verified_and_check_verifies_again():
    op = in_c(f"{SQUARES} if (x[0] == 1) y[0] = 1;")  # the right value, without its slope
    gradient(op)
    with pytest.raises(jax.errors.JaxRuntimeError, match="disagrees with finite differences"):
        gradient(op, np.ones(3))
    jaxbind.check(op, X + 1)
    with pytest.raises(jaxbind.CheckError, match=r"Enzyme's derivative.*disagrees"):
        jaxbind.check(op, np.ones(4))


def test_check_skips_what_is_refused():
    report = jaxbind.check(in_c(f"{SQUARES} y[0] = nextafter(x[0], 9);"), X)
    assert "nextafter" in str(report.skipped)


def test_a_plain_call_needs_no_tools_and_a_derivative_names_them(monkeypatch):
    monkeypatch.setenv("JAXBIND_CLANG", "cc")
    monkeypatch.setattr(tools, "WHEEL_VERSION", "0.0.0")
    op = in_c(SQUARES)
    np.testing.assert_array_equal(op(X), X * X)
    with pytest.raises(ModuleNotFoundError, match="extra 'enzyme'"):
        gradient(op)
    monkeypatch.setattr(tools, "wheel", lambda: "")
    with pytest.raises(FileNotFoundError, match=r"JAXBIND_CLANG names.*apt install clang-22"):
        gradient(op)


def test_the_time_limit_is_not_remembered_but_a_verdict_is(monkeypatch):
    body = f"{SQUARES} y[0] = 0.25;"
    monkeypatch.setenv("JAXBIND_ENZYME_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="positive number of seconds"):
        gradient(in_c(body))
    monkeypatch.setenv("JAXBIND_ENZYME_TIMEOUT", "0.001")
    with pytest.raises(NotImplementedError, match="had not finished"):
        gradient(in_c(body))
    monkeypatch.setattr(generation, "_run_wheel", lambda arguments: (-11, ""))
    for _ in range(2):
        with pytest.raises(NotImplementedError, match="Enzyme crashed"):
            gradient(in_c(body))
        monkeypatch.undo()


def test_an_edited_source_is_not_differentiated_in_place_of_the_loaded_one(tmp_path):
    (path := tmp_path / "f.c").write_text("double f(double x) { return x * x; }")
    op = jaxbind.bind(jaxbind.native.routine(path, "f"), autodiff="enzyme")
    path.write_text("double f(double x) { return x * x * x; }")
    with pytest.raises(NotImplementedError, match="has changed"):
        gradient(op, 3.0)
    path.write_text("double f(double x) { return x * x; }")
    assert gradient(op, 3.0) == 6


def test_a_terminal_is_told_of_a_long_build(monkeypatch, capsys):
    monkeypatch.setattr(generation, "_NOTICE_SECONDS", 0)
    monkeypatch.setattr(generation, "_run_wheel", lambda arguments: (-11, ""))
    for k, is_terminal in enumerate((False, True)):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        with pytest.raises(NotImplementedError):
            gradient(in_c(f"y[0] = x[0] + {k};"))
        assert ("Enzyme is building the vjp of 'f'" in capsys.readouterr().err) == is_terminal


def test_importing_jaxbind_loads_none_of_it():
    script = "import jaxbind, sys; print([name for name in sys.modules if '_enzyme' in name])"
    assert run_python("-c", script).stdout == "[]\n"
