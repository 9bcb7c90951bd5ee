"""An exception in a host function reaches the caller, and everything goes on working."""

import gc
import weakref

import jax
import numpy as np
import pytest
from jax import lax
from support.ops import (
    ERRORS_AFTER_SUCCESS,
    assert_trees_close,
    double,
    forward_only,
    like_first,
    run,
)
from support.process import isolated

import jaxbind

pytestmark = pytest.mark.extension


def deep_in_the_solver(error):
    raise error


def fussy(make_error, **options):
    """Doubles its argument, but raises on a negative number."""

    def fussy_double(out, args, kwargs_dump):
        if (args[0] < 0).any():
            deep_in_the_solver(make_error())
        out[0][...] = 2 * args[0]

    return forward_only(fussy_double, **options)


def failure_of(f, *args, errors=jax.errors.JaxRuntimeError):
    with pytest.raises(errors) as caught:
        run(f, *args)
    return str(caught.value)


def scan(f):
    return lambda x: lax.map(f, x)


@pytest.mark.parametrize(
    "transforms",
    [(), (jax.jit,), (jax.vmap, jax.vmap), (scan, scan), (jax.vmap, scan, jax.vmap, jax.jit)],
    ids=["eager", "jit", "vmaps", "scans", "mixed"],
)
def test_the_error_holds_type_message_traceback_and_name(transforms):
    f = fussy(lambda: ZeroDivisionError("the pivot vanished"), name="my_solver")
    for transform in transforms:
        f = transform(f)
    good, bad = np.ones((2, 3, 2)), np.ones((2, 3, 2))
    bad[1, 1, 0] = -1
    for errors in (jax.errors.JaxRuntimeError, ERRORS_AFTER_SUCCESS):
        text = failure_of(f, bad, errors=errors)
        for part in ("ZeroDivisionError", "the pivot vanished", "deep_in_the_solver", "my_solver"):
            assert part in text
        assert_trees_close(f(good), [2 * good])


def test_an_eager_call_raises_the_same_error_after_a_success():
    op = fussy(lambda: KeyError("the grid"))
    run(op, 1.0)
    assert "KeyError" in failure_of(op, -1.0)


def test_an_anonymous_op_goes_by_its_functions_name():
    def rule(out, args, kwargs_dump):
        raise LookupError("no such table")

    op = jaxbind.get_nonlinear_call(double, (rule, rule), like_first, like_first)
    forward = failure_of(jax.jvp, op, (1.0,), (1.0,))
    reverse = failure_of(jax.grad(lambda x: op(x)[0]), 1.0)
    for text in (forward, reverse):
        assert "double" in text and "LookupError: no such table" in text


def test_the_cause_of_an_exception_is_shown():
    def error():
        outer = RuntimeError("the solve failed")
        outer.__cause__ = OSError("the mesh is missing")
        return outer

    assert "OSError: the mesh is missing" in failure_of(fussy(error), -1.0)


def test_the_rows_after_a_failure_do_not_run():
    seen = []

    def host(out, args, kwargs_dump):
        seen.append(int(args[0]))
        out[0][...] = 1 // (2 - int(args[0]))

    failure_of(jax.vmap(forward_only(host)), np.arange(5))
    assert seen == [0, 1, 2]


def test_a_failed_call_keeps_neither_the_exception_nor_its_frames():
    class Tracked(Exception):
        pass

    references = []

    def error():
        made = Tracked()
        references.append(weakref.ref(made))
        return made

    op = fussy(error)
    failure_of(op, -1.0)
    gc.collect()
    assert [reference() for reference in references] == [None]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


@isolated
def test_unusual_exceptions_leave_the_process_and_the_op_working():
    errors = [
        KeyboardInterrupt(),
        SystemExit(3),
        GeneratorExit(),
        StopIteration(),
        MemoryError(),
        Unprintable(),
        ValueError("not UTF-8: \udcff, and a NUL: \0"),
        ValueError("long " * 200_000),
        ExceptionGroup("several", [KeyError(1), IndexError(2)]),
    ]
    pending = list(errors)
    f = jax.jit(scan(jax.vmap(fussy(lambda: pending.pop(0)))))
    ones = np.ones((2, 2))
    for error in errors:
        assert type(error).__name__ in failure_of(f, -ones, errors=ERRORS_AFTER_SUCCESS)
        assert_trees_close(f(ones), [2 * ones])


def test_a_failed_row_is_named_with_its_arguments():
    def picky(x, n):
        if n == 4:
            raise ValueError("not this one")
        return x

    op = jax.vmap(jax.vmap(jaxbind.bind(picky), (None, 0)), (None, 0))
    with pytest.raises(jax.errors.JaxRuntimeError) as error:
        run(op, np.array([0.25, -1.5j]), np.arange(6).reshape(2, 3))
    assert "row (1, 1) of (2, 3). It was called on: [0.25+0j, 0-1.5j]; 4" in str(error.value)


def test_a_result_that_is_unlike_the_argument_names_out():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"got float64\[\].*out="):
        run(jaxbind.bind(lambda x: -float(x @ x)), np.ones(3))


@isolated
def test_a_warning_from_a_ufuncs_loop_fails_its_own_op_on_any_thread():
    import warnings

    import scipy.special

    warnings.simplefilter("error")
    bdtr, innocent = jaxbind.elementwise(scipy.special.bdtr), jaxbind.bind(np.sin)
    on_xlas_thread = jax.jit(lambda n, m: bdtr(1.0, n + (m @ m)[0], 0.5))
    unrelated = jax.jit(lambda m: innocent(m @ m))
    for _ in range(3):
        for call in (lambda: bdtr(1, 3.5, 0.5), lambda: on_xlas_thread(3.5, np.eye(64))):
            with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"'bdtr' raised \w+Warning"):
                run(call)
        run(unrelated, np.eye(64))
