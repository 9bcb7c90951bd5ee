"""What needs CUDA's tools or a real GPU. There, all other tests run on the GPU as well."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close
from support.process import run_python

import jaxbind


@pytest.mark.nvcc
def test_the_cuda_demo_compiles_and_runs():
    done = run_python(Path(__file__).parents[2] / "demos" / "cuda_softplus.py", timeout=300)
    assert f"on {jax.default_backend()}" in done.stdout


def with_cupy():
    cupy = pytest.importorskip("cupy")
    return lambda x: 3 * cupy.asarray(x).T.copy().T  # not C-contiguous


def with_torch():
    torch = pytest.importorskip("torch")
    return lambda x: 3 * torch.from_dlpack(x)


def with_numba():
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def triple_elements(x, y):
        if (i := cuda.grid(1)) < x.size:
            y[i] = 3 * x[i]

    def triple(x):
        y = cuda.device_array(x.size, x.dtype)
        triple_elements.forall(x.size)(cuda.as_cuda_array(x).reshape(x.size), y)
        return y.reshape(x.shape)

    return triple


@pytest.mark.gpu
@pytest.mark.parametrize("make", [with_cupy, with_torch, with_numba, None])
def test_work_is_ordered_with_slow_neighbours(make):
    triple, device = (make(), "cuda") if make else (lambda x: 3 * x, "host")
    op = jaxbind.linear(triple, transpose=triple, device=device)

    def loss(f, x):
        def step(x, _):
            return jnp.tanh(f(x @ x)), None

        return jax.lax.scan(step, x, length=4)[0].sum()

    x = np.random.default_rng(0).normal(size=(2048, 2048)) / 200
    program = jax.jit(jax.value_and_grad(loss, 1), static_argnums=0)
    assert_trees_close(program(op, x), program(lambda x: 3 * x, x), 1e-9)
