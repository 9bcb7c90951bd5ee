"""The keywords that ops share, and the pairs of them that do not go together."""

import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run
from support.pages import ROOT

import jaxbind
from jaxbind._ops.options import CONFLICTS

X = np.array([0.5, -1.0, 2.0])
EXAMPLES = {
    **{f"{key}=": {key: print} for key in ("jvp", "vjp", "jax_jvp", "jacobian")},
    **{f"{key}=": {key: print} for key in ("transpose", "adjoint")},
    **{key: {"autodiff": jaxbind.Autodiff(vjp=print)} for key in ("autodiff=", "an Autodiff")},
    "finite_differences=": {"finite_differences": True},
    "inplace=True": {"inplace": True},
    "residuals=object": {"residuals": object},
    "a function as batching=": {"batching": print},
    "a GPU kernel": {"device": "cuda"},
    "compiled code": {"vjp": jaxbind.native.ffi_target("unused")},
    "a dict of platforms": {"vjp": {"cpu": print}},
    "workers=": {"workers": 1},
    "timeout=": {"timeout": 1},
    'on_error="nan"': {"on_error": "nan"},
    "an executor as workers=": {"workers": ThreadPoolExecutor()},
}
PAIRS = [(a, b) for firsts, seconds, _ in CONFLICTS for a in firsts for b in seconds]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_refusal_names_its_pair(first, second):
    make = jaxbind.linear if first == "transpose=" else jaxbind.bind
    with pytest.raises(ValueError, match=re.escape(f"{first} does not go with {second}.")):
        make(np.sin, **EXAMPLES[first], **EXAMPLES[second])


def test_the_reference_shows_the_table():
    page = (ROOT / "docs" / "api.md").read_text().replace("`", "")
    for firsts, seconds, _ in CONFLICTS:
        assert f"| {', '.join(firsts)} | {', '.join(seconds)} |" in page


def test_cpu_and_host_are_one_device():
    for op in (jaxbind.bind(np.sin, device="cpu"), jaxbind.bind({"host": np.sin})):
        assert_trees_close(op(X), np.sin(X))
    with pytest.raises(ValueError, match="may have kernels for"):
        jaxbind.bind({"host": np.sin, "cpu": np.cos})


def test_a_transpose_is_told_what_is_needed():
    seen = []

    def transpose(c, needed):
        seen.append(needed)
        return tuple(factor * c if is_needed else None for factor, is_needed in zip((1, 2), needed))

    op = jaxbind.linear(lambda x, y: x + 2 * y, transpose=transpose)
    assert_trees_close(jax.grad(lambda y: op(X, y).sum())(X), np.full(3, 2.0))
    assert seen == [(False, True)]


def test_check_says_where_the_ops_keywords_go():
    with pytest.raises(TypeError, match=r"kwargs=\{'n': \.\.\.\}"):
        jaxbind.check(jaxbind.bind(np.sin), X, n=1)


def checked_root(x):
    if np.any(x < 0):
        raise ValueError("negative")
    return np.sqrt(x)


NATIVE_ROOT = """#include <jaxbind/kernel.h>
#include <math.h>
JAXBIND_KERNEL(root) {
  double *x = call->args[0].data, *y = call->out[0].data;
  for (int64_t i = 0; i < call->args[0].shape[0]; ++i) {
    if (x[i] < 0) return 1;
    y[i] = sqrt(x[i]);
  }
  return 0;
}"""


@pytest.mark.filterwarnings("ignore::jaxbind.FailedCallWarning")
@pytest.mark.parametrize("has_workers", [False, True])
@pytest.mark.parametrize("is_native", [False, True])
def test_an_element_that_fails_gives_nan_and_the_others_stand(is_native, has_workers):
    f = jaxbind.native.compile(NATIVE_ROOT).root if is_native else checked_root
    with ThreadPoolExecutor(1) as pool:
        options = dict(on_error="nan", workers=pool if has_workers else None)
        x = np.stack([X, 4 * X])
        for rule in (dict(finite_differences=True), dict(derivatives=[lambda x: 0.5 * x**-0.5])):
            op = jaxbind.elementwise(f, **rule, **options)
            np.testing.assert_allclose(op(x), jnp.sqrt(x))
            slopes = jax.grad(lambda x, op=op: jnp.nansum(op(x)))(x)
            np.testing.assert_allclose(slopes[x > 0], 0.5 / np.sqrt(x[x > 0]))


def test_an_element_that_hangs_is_ended():
    op = jaxbind.elementwise(lambda x: threading.Event().wait(600.0 * (x < 0)) + x, timeout=1)
    assert_trees_close(op(np.abs(X)), np.abs(X))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="timeout="):
        run(op, X)


@pytest.mark.parametrize(
    ("options", "overlaps"),
    [({"thread_safe": None}, True), ({}, False), ({"thread_safe": None, "_autodiff": None}, False)],
    ids=["None", "the default", "as an old pickle passes it"],
)
def test_thread_safe_none_takes_no_lock_in_elementwise(options, overlaps):
    op = pickle.loads(pickle.dumps(jaxbind.elementwise(checked_root, **options)))
    assert op._definition.locking.value is (None if overlaps else False)
