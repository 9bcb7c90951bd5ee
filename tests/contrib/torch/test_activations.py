"""Activations live only as long as a derivative needs them."""

import weakref

import jax
import pytest
from support.ops import run, slope
from support.requirements import require

from jaxbind._kernels.python import objects

require("torch")
import torch  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402


@pytest.mark.parametrize("transform", [jax.grad, slope, lambda f: jax.grad(jax.grad(f))])
def test_activations_are_freed_after_the_derivative(transform):
    activations = []

    def step(x):
        grid = torch.linspace(0, 1, 5, dtype=x.dtype)
        activations.append(weakref.ref(grid))  # the product saves it
        return torch.sin(x * grid).mean()

    op = wrap(step)
    run(transform(lambda x: jax.lax.scan(lambda x, _: (op(x) + 1, None), x, length=5)[0]), 1.0)
    assert len(activations) > 5 and not any(each() is not None for each in activations)


def test_activations_count_towards_the_memory_that_is_kept(monkeypatch):
    monkeypatch.setattr(objects, "MAX_BYTES", 1 << 20)
    grids = []

    def f(x):
        grid = torch.linspace(0, 1, 50_000, dtype=x.dtype)
        grids.append(weakref.ref(grid))
        return (x * grid).mean()

    op = wrap(f)
    pullbacks = [run(jax.vjp, op, 1.0)[1] for _ in range(5)]
    assert sum(each() is not None for each in grids) == 2  # of 0.4 MB each
    assert [pullback(2.0)[0] for pullback in pullbacks] == pytest.approx([1] * 5)
