"""What a program for another platform holds. No such device is needed."""

import jax
import numpy as np
import pytest
from support.ops import like_first

import jaxbind

X = jax.ShapeDtypeStruct((4, 3), np.float64)


def negate(x):
    return -x


def lowered(f, platform, *args):
    return jax.jit(f).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def exported(f, platform):
    checks = jaxbind.export_checks()
    return jax.export.export(jax.jit(f), platforms=[platform], disabled_checks=checks)(X)


def test_a_batched_host_kernel_and_its_gradient_are_one_custom_call_each():
    op = jaxbind.linear(negate, transpose=negate)
    text = lowered(jax.value_and_grad(lambda x: jax.vmap(op)(x).sum()), "cuda", X)
    assert text.count("custom_call @jaxbind") == 2
    assert "callback" not in text and "while" not in text


@pytest.mark.parametrize(("platform", "on_device"), [("cpu", "false"), ("cuda", "true")])
def test_each_platform_gets_its_own_kernel(platform, on_device):
    op = jaxbind.bind({"cpu": negate, "cuda": negate}, name="gpu.twins")
    assert f"on_device\\22: {on_device}" in exported(op, platform).mlir_module()


def test_a_cpu_kernel_alone_is_staged_in_a_cuda_program():
    op = jaxbind.bind({"cpu": negate}, name="gpu.host_only")
    assert "on_device\\22: false" in exported(op, "cuda").mlir_module()


@pytest.mark.parametrize("platform", ["cpu", "tpu", "rocm"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: jaxbind.bind(negate, device="cuda"),
        lambda: jaxbind.bind({"cuda": negate}),
        lambda: jaxbind.get_linear_call(negate, None, like_first, None, device="cuda"),
    ],
)
def test_a_device_kernel_needs_a_twin_elsewhere(make, platform):
    with pytest.raises(NotImplementedError, match=r"'negate' has no cpu kernel.*\"cpu\": f"):
        lowered(make(), platform, X)


@pytest.mark.parametrize(
    "options",
    [{"f": negate, "device": "gpu"}, {"f": {"tpu": negate}}, {"f": {}}, {"f": {"cuda": 3}}],
)
def test_a_malformed_platform_is_refused(options):
    with pytest.raises((TypeError, ValueError), match="jaxbind op"):
        jaxbind.bind(**options)


def test_a_ufunc_with_a_device_twin_does_not_use_its_loop_on_the_gpu():
    op = jaxbind.elementwise({"cpu": np.negative, "cuda": negate}, name="gpu.ufunc")
    assert "on_device\\22: true" in exported(op, "cuda").mlir_module()
    assert "layout = array<i64: 1, 0," in lowered(op, "cuda", X)  # whole arrays, and no loop
