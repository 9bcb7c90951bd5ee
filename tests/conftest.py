"""Settings that every test shares."""

import jax
import pytest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 8)

pytest.register_assert_rewrite("support")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")


@pytest.fixture
def x64_off():
    with jax.enable_x64(False):
        yield
