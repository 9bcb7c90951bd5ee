"""What cannot work is refused, when the op is made if it can be known then."""

import ctypes
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, run

import jaxbind

COPY = """
#include <jaxbind/kernel.h>
JAXBIND_KERNEL(copy) { return *(double*)call->out[0].data = *(double*)call->args[0].data, 0; }
"""


@pytest.mark.parametrize("make", [jaxbind.bind, jaxbind.linear])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"workers": n}, "from 1 to 1024, or -1") for n in (0, -2, 10**6)],
        *[
            ({"workers": w}, "a number of processes or")
            for w in (True, 2.0, "4", ThreadPoolExecutor)
        ],
        *[
            ({"timeout": t}, "positive number of seconds")
            for t in (0, -1, np.nan, np.inf, "1", True)
        ],
        *[({"on_error": e}, '"raise" or "nan"') for e in ("NaN", None, np.nan)],
        *[
            ({"device": "cuda", **o}, "has a GPU kernel")
            for o in ({"workers": 2}, {"on_error": "nan"})
        ],
    ],
)
def test_bad_options(make, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(np.negative, **options)


def test_executors():
    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(ValueError, match=r"timeout .* needs jaxbind's own"):
            jaxbind.bind(np.negative, workers=threads, timeout=1)
        op = jaxbind.bind(np.negative, workers=threads, on_error="nan")
    with pytest.raises(ValueError, match="shut down"):
        jaxbind.bind(np.negative, workers=threads)
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="shut down"):
        run(op, 1.0)


def test_what_cannot_be_sent():
    lock = threading.Lock()
    pointer = jaxbind.native.kernel(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 0))
    for f, vjp in [(lambda x: lock and x, None), (np.sin, lambda *_: lock), (pointer, None)]:
        with pytest.raises(ValueError, match=r"cannot be sent to its workers.*pickle"):
            jaxbind.bind(f, vjp=vjp, workers=2)
    with pytest.raises(NotImplementedError, match="cannot be sent to its workers"):
        jaxbind.bind(lambda x, guard: x, workers=2)(1.0, guard=lock)


def test_a_module_that_the_workers_lack_is_no_failed_row(monkeypatch):
    module = types.ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    op = jaxbind.bind(lambda x: module and x, workers=2, on_error="nan")
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"(?s)could not be loaded.*'only_here'"):
        run(op, 1.0)


@pytest.mark.parametrize("options", [{"workers": 2}, {"timeout": 1}, {"on_error": "nan"}])
def test_a_bundle_has_none_of_this(options, tmp_path):
    op = jaxbind.bind(jaxbind.native.compile(COPY).copy, **options)
    with pytest.raises(ValueError, match=r"cannot go into a bundle.*need Python"):
        jaxbind.export(op, jax.ShapeDtypeStruct((), float), path=tmp_path / "op.jaxbind")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "loky", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[workers\]"):
        jaxbind.bind(np.negative, workers=2)
