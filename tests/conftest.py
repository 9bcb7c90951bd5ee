"""Settings that every test shares."""

import atexit
import gc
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


# XLA's compiler takes about half of the tests' time, and these flags make it three times as quick.
# They change only the machine code for XLA's own operations, not the calls of our kernels.
_QUICK_COMPILE = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false"
)


def pytest_addoption(parser):
    text = "on JAX 0.10, let XLA spend less time on its machine code, in subprocesses too"
    parser.addoption("--quick-compile", action="store_true", help=text)


def pytest_configure(config):
    # A later XLA ends the process over the last flag. So CI's run on the newest JAX is also the
    # one that compiles as users do.
    if config.getoption("quick_compile") and jax.__version_info__ < (0, 11):
        flags = os.environ.get("XLA_FLAGS", "")
        if _QUICK_COMPILE not in flags:  # xdist's workers have inherited them
            os.environ["XLA_FLAGS"] = f"{_QUICK_COMPILE} {flags}".strip()


def pytest_collection_finish():
    # The modules and tests live to the end, so the garbage collector need not go through them.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("nvcc") and not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")


@pytest.fixture
def x64_off():
    with jax.enable_x64(False):
        yield
