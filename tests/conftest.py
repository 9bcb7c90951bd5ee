"""Settings that every test shares."""

import atexit
import os
import shutil
import tempfile

import jax
import pytest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 8)

pytest.register_assert_rewrite("support")

# One for a whole run: workers and subprocesses inherit it.
if "JAXBIND_CACHE_DIR" not in os.environ:
    os.environ["JAXBIND_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxbind-tests-")
    atexit.register(shutil.rmtree, os.environ["JAXBIND_CACHE_DIR"], ignore_errors=True)

# Runs any test through the code for another platform: see gpu/test_other_platforms.py.
if platform := os.environ.get("JAXBIND_TEST_PLATFORM"):
    from support import stand_in_cuda

    if platform == "cuda":
        stand_in_cuda.activate()
    else:
        stand_in_cuda.lower_cpu_programs_as(platform)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")


@pytest.fixture
def x64_off():
    with jax.enable_x64(False):
        yield
