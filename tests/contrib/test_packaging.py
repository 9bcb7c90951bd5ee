"""What holds for all ready-made bindings."""

from support.process import run_python

_IMPORT_ALL = """
import jax
from jaxbind.contrib import jaxducc0
from jaxbind.contrib import onnx
from jaxbind.contrib.scipy import fft
from jaxbind.contrib.scipy import linalg
from jaxbind.contrib.scipy import signal
from jaxbind.contrib.scipy import sparse
from jaxbind.contrib.scipy import special

jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
_PROGRAM = """
import sys, jaxbind, numpy as np

def program(x):
    A = jax.experimental.sparse.BCOO((x, np.array([[0, 0], [1, 1]])), shape=(2, 2))
    y = sparse.spsolve(A, fft.dct(special.jv(1, x))) + jaxducc0.genuine_fht(x)[0]
    return linalg.sqrtm(jax.numpy.diag(y**2)).sum()

x, gradient = np.float32([1, 2]), jax.jit(jax.grad(program))
"""
_EXPORT = """
exported = jax.export.export(gradient, disabled_checks=jaxbind.export_checks())(x)
open(sys.argv[1], "wb").write(exported.serialize())
"""
_LOAD = """
found = jax.export.deserialize(open(sys.argv[1], "rb").read()).call(x)
np.testing.assert_allclose(found, gradient(x), rtol=1e-6)
"""
_WITHOUT_LIBRARIES = """
import importlib, sys
import jaxbind

for library, module in [("ducc0", "jaxducc0"), ("onnx", "onnx"), ("scipy", "scipy.special")]:
    sys.modules.update(dict.fromkeys([library, "scipy.special"]))
    try:
        importlib.import_module(f"jaxbind.contrib.{module}")
    except ModuleNotFoundError as error:
        print(error)
"""


def test_importing_starts_no_backend_and_an_export_runs_in_another_process(tmp_path):
    for step in (_EXPORT, _LOAD):
        run_python("-c", _IMPORT_ALL + _PROGRAM + step, tmp_path / "program")


def test_a_missing_library_names_its_extra():
    messages = run_python("-c", _WITHOUT_LIBRARIES).stdout
    assert all(f".[{extra}]" in messages for extra in ("ducc0", "onnx", "scipy"))
