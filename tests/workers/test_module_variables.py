"""A function of a module gives on workers what it gives here, whatever the script has set there."""

import importlib
import textwrap
import uuid
from pathlib import Path

import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, run
from support.process import run_script

import jaxbind

HEADER = "import ctypes, dataclasses, enum, functools, os, tempfile, threading, numpy as np\n"


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Makes a package of this text, with `others` as its further modules."""

    def make(text, folder="", **others):
        name = f"sim_{uuid.uuid4().hex}"
        package = tmp_path / folder / name
        package.mkdir(parents=True)
        for file, source in {"__init__": text, **others}.items():
            (package / f"{file}.py").write_text(HEADER + textwrap.dedent(source))
        monkeypatch.syspath_prepend(package.parent)
        return importlib.import_module(name)

    return make


# The module, and how a script makes its `step(x)` return x * dt.
SETTINGS = {
    "a number": ("DT = 1.0\ndef step(x): return x * DT", "m.DT = dt"),
    "a new variable": ("def step(x): return x * DT", "m.DT = dt"),
    "a setter": (
        "_dt = 1\ndef set_dt(dt):\n global _dt; _dt = dt\ndef step(x): return x * _dt",
        "m.set_dt(dt)",
    ),
    "in a helper, under a lock": (
        "P = {'dt': 1}; L = threading.Lock()\ndef dt():\n with L: return P['dt']\n"
        "def step(x): return x * dt()",
        "m.P['dt'] = dt",
    ),
    "another module": (
        "from . import config\ndef step(x): return x * config.DT",
        "m.config.DT = dt",
    ),
    "an import in the function": (
        "from . import config as _\ndef step(x):\n from .config import DT\n return x * DT",
        "m.config.DT = dt",
    ),
    "by getattr": (
        "from . import config\ndef step(x): return x * getattr(config, 'D' + 'T')",
        "m.config.DT = dt",
    ),
    "a class attribute": (
        "class C:\n dt = 1\n @classmethod\n def get(c): return c.dt\n"
        "def step(x): return x * C.get()",
        "m.C.dt = dt",
    ),
    "a property of an object": (
        "DT = 1\nclass C:\n @property\n def dt(self): return DT\nc = C()\n"
        "def step(x): return x * c.dt",
        "m.DT = dt",
    ),
    "an object that holds a library": (
        "class C:\n def __init__(s): s.dt, s.lib = 1, ctypes.CDLL(None)\nc = C()\n"
        "def step(x): return x * c.dt * c.lib.abs(-1)",
        "m.c.dt = dt",
    ),
    "slots beside a lock": (
        "class C: __slots__ = 'dt', 'lock'\nc = C(); c.dt, c.lock = 1, threading.Lock()\n"
        "def step(x): return x * c.dt",
        "m.c.dt = dt",
    ),
    "a dict that also caches what cannot be sent": (
        "class C:\n def __init__(s): s.one, s.lock = 1, threading.Lock()\nP = {('dt', 0): 1}\n"
        "def step(x): return x * P['dt', 0] * P.setdefault(7, C()).one",
        "m.P['dt', 0] = dt; m.step(1)",
    ),
    "by dispatch": (
        "DT = 1\n@functools.singledispatch\ndef f(x): pass\n"
        "@f.register\ndef _(x: np.ndarray): return x * DT\ndef step(x): return f(x)",
        "m.DT = dt",
    ),
    "a default argument": ("P = [1]\ndef step(x, p=P): return x * p[0]", "m.P[0] = dt"),
    "a replaced function": (
        "def dt(): return 1\ndef step(x): return x * dt()",
        "m.dt = lambda dt=dt: dt",
    ),
    "a table of functions": (
        "DT = 1\ndef euler(x): return x * DT\nT = {'euler': euler}\n"
        "def step(x): return T['euler'](x)",
        "m.DT = dt",
    ),
    "under a decorator": (
        "DT = 1\ndef logged(f): return lambda x: f(x)\n@logged\ndef inner(x): return x * DT\n"
        "def step(x): return inner(x)",
        "m.DT = dt",
    ),
    "a cached helper": (
        "DT = 1\n@functools.cache\ndef dt(): return DT\ndef step(x): return x * dt()",
        "m.DT = dt; m.dt.cache_clear()",
    ),
    "a table that is built on first use": (
        "DT, T = 1, None\ndef step(x):\n global T\n T = T or [DT]\n return x * T[0]",
        "m.DT, m.T = dt, None",
    ),
    "an array to which a pointer refers": (
        "A = np.ones(20000); P = A.ctypes.data_as(ctypes.POINTER(ctypes.c_double))\n"
        "def step(x): return x * (A[0] + P[0]) / 2",
        "m.A[0] = dt",
    ),
    "a variable in C": (
        "A = np.ones(1); V = ctypes.c_double.from_address(A.ctypes.data); G = [ctypes.pointer(V)]\n"
        "def step(x): return x * (G[0][0] + V.value) / 2",
        "m.V.value = dt",
    ),
    "one of two names for an array": (
        "A = B = np.ones(1)\ndef step(x): return x * A[0] * B[0]",
        "m.A = np.array([dt])",
    ),
    "beside a sentinel and an enum": (
        "class S(enum.Enum): A = 1; B = 2\nNONE, MODE, DT = object(), S.A, 1\n"
        "def step(x, y=NONE): return x * DT * (y is NONE) * (MODE is S.B)",
        "m.DT, m.MODE = dt, m.S.B",
    ),
    "an object that is told by its identity": (
        "A, B = object(), object(); MODE, DT = A, 1\n"
        "def step(x): return x * DT * (MODE is B) * (MODE is not A)",
        "m.DT, m.MODE = dt, m.B",
    ),
    "one of the module's objects in place of another": (
        "class S:\n def __init__(s, n): s.n = n\nA, B = S(1), S(2); MODE, DT = A, 1\n"
        "def step(x): return x * DT * (MODE is B) * (MODE.n - A.n)",
        "m.DT, m.MODE = dt, m.B",
    ),
    "beside a library that is loaded on first use": (
        "DT, lib, ready = 1, None, False\ndef load():\n global lib, ready\n"
        " lib, ready = ctypes.CDLL(None), True\n"
        "def step(x):\n if not ready: load()\n return x * DT * lib.abs(-1)",
        "m.DT = dt; m.step(1)",
    ),
    "beside an object that loads one": (
        "class C:\n def __init__(s): s.dt, s.lib, s.ready = 1, None, False\n"
        " def load(s): s.lib, s.ready = ctypes.CDLL(None), True\nc = C()\n"
        "def step(x):\n if not c.ready: c.load()\n return x * c.dt * c.lib.abs(-1)",
        "m.c.dt = dt; m.step(1)",
    ),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_a_setting_reaches_the_workers_whenever_it_changes(case, module):
    text, setting = SETTINGS[case]
    m = module(text, config="DT = 1.0")
    ops = [jaxbind.bind(f, timeout=60) for f in (m.step, lambda x: m.step(x))]
    for dt, op in zip((0.5, 0.25, 0.125), [*ops, ops[0]]):
        exec(setting, {"m": m, "dt": dt, "np": np, "__name__": "__main__"})
        assert op(2.0) == 2 * dt


def test_a_public_setting_of_an_installed_package(module):
    text = "from . import config\nA = 1\ndef step(x): return x * A * config.B"
    m = module(text, "site-packages", config="B = 1")
    m.A, m.config.B = 2, 3
    assert jaxbind.bind(m.step, timeout=60)(1.0) == 6


def test_a_number_in_an_installed_packages_object(module):
    text = "class Solver:\n def __init__(s): s.rtol, s.lock = 1.0, threading.Lock()"
    package = module(text, "site-packages").__name__
    m = module(f"import {package}\nS = {package}.Solver()\ndef step(x): return x * S.rtol")
    m.S.rtol = 0.5
    assert jaxbind.bind(m.step, timeout=60)(1.0) == 0.5


REFUSED = {
    "lib": ("lib = None\ndef step(x): return x * bool(lib)", "m.lib = m.ctypes.CDLL(None)"),
    "SEED": (
        "SEED, lib = 1, ctypes.CDLL(None)\ndef seed(n):\n global SEED; SEED = n; lib.srand(n)\n"
        "def step(x): return x * SEED * lib.rand()",
        "m.seed(7)",
    ),
    "_dt": (
        "_ready, _dt = False, None\ndef init(dt=1.0):\n"
        " global _ready, _dt; _ready, _dt = True, dt\n"
        "def step(x):\n if not _ready: init()\n return x * _dt",
        "m.init(0.1)",
    ),
    "step": (
        "def step(x): return x * 1",
        "open(m.__file__, 'a').write('0')",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_the_same_there_is_named(name, module):
    text, setting = REFUSED[name]
    m = module(text)
    exec(setting, {"m": m})
    op = jaxbind.bind(m.step, timeout=60, on_error="nan")
    for _ in range(2):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=rf"uses {m.__name__}\.{name}, which is not"):
            run(op, 1.0)


def test_each_worker_keeps_its_own_folder_and_what_it_has_built(module):
    m = module("""
        FOLDER, NAME, BUILT = tempfile.TemporaryDirectory(), f"run_{os.getpid()}.txt", []
        def step(x):
            BUILT.append(x)
            path = os.path.join(FOLDER.name, NAME)
            open(path, "w").close()
            is_own = NAME == f"run_{os.getpid()}.txt"
            return np.array([len(os.listdir(FOLDER.name)), is_own, len(BUILT)])
        def remove(x):
            FOLDER.cleanup()
            return x
    """)
    Path(m.FOLDER.name, "the parent's").touch()
    op = jaxbind.bind(m.step, out=np.zeros(3), timeout=60)
    assert [op(0.0).tolist() for _ in range(2)] == [[1, 1, 1], [1, 1, 2]]
    run(jaxbind.bind(m.remove, timeout=60), 0.0)
    m.FOLDER.cleanup()


SCRIPT = """
import functools, jaxbind

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

@jaxbind.bind
def double(x):
    return 2 * x

print(jaxbind.bind(lambda x: double(x) * fibonacci(10), workers=1)(1.0))
"""


def test_decorated_helpers_in_a_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_script(tmp_path / "script.py", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("110.0\n", "")
