"""Importing jaxbind, and making ops, leaves JAX as it was."""

from pathlib import Path

from support.process import run_python

import jaxbind

PROGRAM = """
import os
import jax

settings, environment = dict(jax.config.values), dict(os.environ)
import jaxbind

def double(out, args, kwargs_dump):
    out[0][...] = 2 * args[0]

op = jaxbind.get_linear_call(double, None, lambda x: ((x.shape, x.dtype),), None)
assert {name: jax.config.values[name] for name in settings} == settings
assert dict(os.environ) == environment

jax.config.update("jax_num_cpu_devices", 3)  # raises once a backend has started
assert jax.device_count("cpu") == 3
print(jax.jit(op).lower(1.0).as_text())
assert op(1.0) == [2.0]
"""


def test_import_starts_no_backend_and_programs_hold_no_address():
    first, second = (run_python("-c", PROGRAM, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert "custom_call" in first.stdout
    assert first.stdout == second.stdout


def test_the_package_is_typed():
    assert (Path(jaxbind.__file__).parent / "py.typed").is_file()
