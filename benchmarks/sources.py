"""Derivatives from PyTorch's autograd, and from a factorisation that the rules share."""

import functools
import importlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbind
from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed

TORCH, RIVAL, UNCHECKED = "PyTorch", "wrap-torch2jax", "converted by hand"
_STEPS, _BERT = 200, "sentence-transformers/all-MiniLM-L6-v2"


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise Unavailable(f"{name} is not installed") from None


def _network() -> Any:
    nn = _module("torch").nn
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 32))


def _ours(module: Any) -> tuple[Callable[..., Any], Any]:
    return _module("jaxbind.contrib.torch").wrap(module)


def _rival(module: Any) -> tuple[Callable[..., Any], Any]:
    torch, library = _module("torch"), _module("wrap_torch2jax")
    params = {name: tensor.detach() for name, tensor in module.named_parameters()}
    apply = library.torch2jax(
        lambda params, x: torch.func.functional_call(module, params, x), params, torch.ones(16, 32)
    )
    return apply, {name: jnp.asarray(tensor.numpy()) for name, tensor in params.items()}


def _in_a_loop(wrap: Callable[[Any], Any], with_gradient: bool) -> Sampler:
    apply, params = wrap(_network())

    def step(_: int, carry: Any) -> Any:
        params, x = carry
        if not with_gradient:
            return params, apply(params, x)
        gradient = jax.grad(lambda params: apply(params, x).sum())(params)
        return jax.tree.map(lambda p, g: p - 1e-6 * g, params, gradient), x

    loop = jax.jit(lambda carry: jax.lax.fori_loop(0, _STEPS, step, carry))
    return timed(loop, (params, jnp.ones((16, 32), np.float32)), units=_STEPS)


def _by_hand(with_gradient: bool) -> Sampler:
    """The least that any wrapper does: one call, which converts the arrays and checks nothing."""
    torch, module = _module("torch"), _network()
    layers = [(layer, name) for layer in module for name, _ in layer.named_parameters()]

    def run(params: list[np.ndarray], x: np.ndarray) -> Any:
        leaves = [torch.from_numpy(each).requires_grad_(with_gradient) for each in params]
        for (layer, name), leaf in zip(layers, leaves):
            layer._parameters[name] = leaf
        y = module(torch.from_numpy(x))
        if not with_gradient:
            return y.numpy()
        return [each.numpy() for each in torch.autograd.grad(y.sum(), leaves)]

    op = jaxbind.bind(run, out=lambda params, x: params if with_gradient else x, calls_jax=False)

    def step(_: int, carry: Any) -> Any:
        params, x = carry
        if not with_gradient:
            return params, op(params, x)
        return jax.tree.map(lambda p, g: p - 1e-6 * g, params, op(params, x)), x

    loop = jax.jit(lambda carry: jax.lax.fori_loop(0, _STEPS, step, carry))
    params = [jnp.asarray(each.detach().numpy()) for each in module.parameters()]
    return timed(loop, (params, jnp.ones((16, 32), np.float32)), units=_STEPS)


def _alone(f: Callable[[], Any], calls: int) -> Sampler:
    def sample() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            f()
        return (time.perf_counter() - start) / calls

    return sample


def _pytorch(with_gradient: bool, shape: tuple[int, ...] = (16, 32), vmap: bool = False) -> Sampler:
    torch, module = _module("torch"), _network()
    x, params = torch.ones(shape), list(module.parameters())
    if with_gradient:
        return _alone(lambda: torch.autograd.grad(module(x).sum(), params), _STEPS)
    module.requires_grad_(False)
    return _alone(functools.partial(torch.func.vmap(module) if vmap else module, x), _STEPS)


def _rows() -> Sampler:
    apply, params = _ours(_network())
    rows = jax.vmap(apply, (None, 0))
    loop = jax.jit(lambda p, x: jax.lax.fori_loop(0, _STEPS, lambda _, x: rows(p, x), x))
    return timed(loop, params, jnp.ones((256, 32), np.float32), units=_STEPS)


def _bert(is_wrapped: bool) -> Sampler:
    torch, model = _module("torch"), _module("transformers").AutoModel.from_pretrained(_BERT).eval()
    tokens = np.random.default_rng(0).integers(1000, 20_000, (8, 64))
    if is_wrapped:
        apply, params = _ours(model)
        loss = jax.value_and_grad(lambda p, x: apply(p, x)["last_hidden_state"].sum())
        return timed(jax.jit(loss), params, jnp.asarray(tokens))
    x, leaves = torch.from_numpy(tokens), list(model.parameters())
    grad = functools.partial(torch.autograd.grad, inputs=leaves, materialize_grads=True)
    return _alone(lambda: grad(model(x).last_hidden_state.sum()), 1)


@functools.cache
def _gauss_newton() -> tuple[Callable[..., Any], list[int]]:
    """A gradient and 50 products at one point, and the list that counts the factorisations."""
    import scipy.sparse
    from scipy.sparse.linalg import splu

    log: list[int] = []

    def solve(x: np.ndarray) -> tuple[np.ndarray, Any]:
        log.append(1)
        bands = scipy.sparse.diags_array([-1.0, x, -1.0], offsets=[-1, 0, 1], shape=(len(x),) * 2)
        factors = splu(bands.tocsc())
        return factors.solve(np.ones_like(x)), factors

    op = jaxbind.bind(
        solve,
        residuals=object,
        jvp=lambda args, out, t: out[1].solve(-out[0] * t[0]),
        vjp=lambda args, out, c: (-out[0] * out[1].solve(c, trans="T"),),
    )

    def step(products: int, x: jax.Array) -> jax.Array:
        y, jvp = jax.linearize(op, x)
        vjp = jax.linear_transpose(jvp, x)
        return jax.lax.fori_loop(0, products, lambda _, v: vjp(jvp(v))[0], vjp(y)[0])

    return functools.partial(jax.jit(step), x=jnp.full(2000, 3.0)), log


def _factorisations() -> float:
    step, log = _gauss_newton()
    log.clear()
    step(50).block_until_ready()
    return len(log)


def _growth() -> Sampler:
    statm = Path("/proc/self/statm")
    if not statm.exists():
        raise Unavailable("it needs Linux's /proc")

    @functools.cache
    def sample() -> float:
        sizes = []
        for count in (500, 2500):
            for _ in range(count):
                _gauss_newton()[0](0).block_until_ready()
            sizes.append(int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20)
        return round(sizes[1] - sizes[0], 1)

    return sample


def _contenders(with_gradient: bool) -> dict[str, Contender]:
    return {
        OURS: Contender(lambda: _in_a_loop(_ours, with_gradient)),
        TORCH: Contender(lambda: _pytorch(with_gradient)),
        RIVAL: Contender(lambda: _in_a_loop(_rival, with_gradient)),
        UNCHECKED: Contender(lambda: _by_hand(with_gradient)),
    }


WORKS = [
    Work("a 32-64-32 network, in a jitted loop", _contenders(False), [Target(1.4, "time", TORCH)]),
    Work("its gradient", _contenders(True), [Target(1.5, "time", TORCH)]),
    Work(
        "its vmap over 256 rows",
        {
            OURS: Contender(_rows),
            TORCH: Contender(lambda: _pytorch(False, (256, 32))),
            "torch.func.vmap": Contender(lambda: _pytorch(False, (256, 32), vmap=True)),
        },
        [Target(1.3, "time", TORCH), Target(1, "time", "torch.func.vmap")],
    ),
    Work(
        "all-MiniLM-L6-v2, value and gradient",
        {OURS: Contender(lambda: _bert(True)), TORCH: Contender(lambda: _bert(False))},
        [Target(1.15, "time", TORCH)],
    ),
    Work(
        "a gradient and 50 Gauss-Newton products",
        {OURS: Contender(lambda: _factorisations)},
        counts="factorisations",
    ),
    Work("gradients 500 to 3,000", {OURS: Contender(_growth)}, counts="MiB more"),
]
