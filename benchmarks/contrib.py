"""The ready-made bindings, beside their libraries called directly."""

import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed

_GRID, _RIGHT_HAND_SIDES, _MILLION = 300, 32, 10**6
_scales = itertools.count(1.0, 2.0**-10)


def _fftn(contender: str) -> Sampler:
    import scipy.fft

    from jaxbind.contrib.scipy import fft

    x = np.random.default_rng(0).normal(size=(2048, 4096)).view(complex)
    if contender == "scipy.fft":
        return timed(scipy.fft.fftn, x)
    return timed(jax.jit(fft.fftn if contender == OURS else jnp.fft.fftn), jnp.asarray(x))


def _minilm(contender: str) -> Sampler:
    import huggingface_hub
    import onnxruntime

    from jaxbind.contrib.onnx import load

    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        raise Unavailable(f"could not download the model: {error}") from error
    ids = np.random.default_rng(0).integers(1000, 20000, (8, 64))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    # An idle session's spinning threads would take the cores from the other contender.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if contender != OURS:
        return timed(onnxruntime.InferenceSession(path, options).run, None, inputs)
    model = jax.jit(load(path, session_options=options))
    return timed(partial(model, **jax.device_put(inputs)))


def _poisson(contender: str, *, is_block: bool) -> Sampler:
    import scipy.sparse.linalg
    from jax.experimental import sparse

    from jaxbind.contrib.scipy.sparse import spsolve

    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(_GRID, _GRID))
    matrix = scipy.sparse.kronsum(line, line, "csc")  # symmetric, so these are its CSR arrays too
    b = np.random.default_rng(0).normal(size=(_RIGHT_HAND_SIDES, _GRID**2))
    b = b if is_block else b[0]
    if contender == "splu":
        return timed(lambda: scipy.sparse.linalg.splu(matrix).solve(b.T))

    def solve(data: jax.Array, indices: jax.Array, indptr: jax.Array, b: jax.Array) -> jax.Array:
        if contender == OURS:
            return spsolve(sparse.BCSR((data, indices, indptr), shape=matrix.shape), b)
        return sparse.linalg.spsolve(data, indices, indptr, b)

    f: Callable[..., Any] = jax.value_and_grad(lambda *args: jnp.sum(solve(*args) ** 2), (0, 3))
    f = jax.jit(jax.vmap(solve, (None, None, None, 0)) if is_block else f)
    arguments = jax.device_put((matrix.indices, matrix.indptr, b))

    def sample() -> float:
        # A new matrix each time, or ours would find its factors in the cache.
        data = jnp.asarray(matrix.data * next(_scales)).block_until_ready()
        try:
            return timed(f, data, *arguments)()
        except NotImplementedError as error:
            raise Unavailable(str(error)) from error

    return sample


def _special(name: str, contender: str) -> Sampler:
    import scipy.special

    from jaxbind.contrib.scipy import special

    x = np.random.default_rng(0).uniform(0.1, 20, _MILLION)
    if contender == "SciPy":
        return timed(getattr(scipy.special, name), 1.3, x)
    return timed(jax.jit(getattr(special, name)), 1.3, jnp.asarray(x))


def _matern(contender: str) -> Sampler:
    from jaxbind.contrib.scipy import special

    def total(nu: jax.Array, length: jax.Array, distances: jax.Array) -> jax.Array:
        x = jnp.sqrt(2 * nu) * jnp.where(distances > 0, distances, 1) / length
        covariance = 2 ** (1 - nu) * special.rgamma(nu) * x**nu * special.kv(nu, x)
        return jnp.where(distances > 0, covariance, 1).sum()

    points = np.random.default_rng(0).uniform(size=(1000, 2))
    distances = jnp.asarray(np.linalg.norm(points[:, None] - points, axis=-1))
    f = jax.grad(total, (0, 1)) if contender == OURS else total
    return timed(jax.jit(f), 1.3, 0.2, distances)


def _scanned_filter(b: jax.Array, a: jax.Array, x: jax.Array) -> jax.Array:
    def step(state: jax.Array, sample: jax.Array) -> tuple[jax.Array, jax.Array]:
        full = jnp.append(state, 0) + b / a[0] * sample
        return (full - a / a[0] * full[0])[1:], full[0]

    return jax.lax.scan(step, jnp.zeros(len(a) - 1), x)[1]


def _lfilter(contender: str, *, is_gradient: bool) -> Sampler:
    import scipy.signal

    from jaxbind.contrib.scipy.signal import lfilter

    args = (*scipy.signal.butter(4, 0.2), np.random.default_rng(0).normal(size=_MILLION))
    if contender == "SciPy":
        return timed(scipy.signal.lfilter, *args, calls=5)
    f: Callable[..., Any] = lfilter if contender == OURS else _scanned_filter
    gradient = jax.grad(lambda *args: jnp.sum(f(*args) ** 2), (0, 1, 2))
    return timed(jax.jit(gradient if is_gradient else f), *jax.device_put(args), calls=5)


def _first_banded_gradient(contender: str) -> Sampler:
    from jaxbind.contrib.scipy.linalg import solve_banded

    bands = 200 if contender == OURS else 5
    ab = jnp.ones((2 * bands + 1, 1000)).at[bands].set(4 * bands)
    gradient = jax.grad(lambda ab: solve_banded((bands, bands), ab, ab[0]).sum())

    def sample() -> float:
        jax.clear_caches()
        return timed(jax.jit(gradient), ab)()

    return sample


def _special_work(name: str) -> Work:
    contenders = {each: Contender(partial(_special, name, each)) for each in (OURS, "SciPy")}
    target = Target(0.8 * (os.cpu_count() or 1), "speed", "SciPy")
    return Work(f"special.{name} on a million points", contenders, [target])


def _work(title: str, prepare: Callable[[str], Sampler], factor: float, *rivals: str) -> Work:
    contenders = {name: Contender(partial(prepare, name)) for name in (OURS, *rivals)}
    return Work(title, contenders, [Target(factor, "time", rivals[0])])


_JAX_SPSOLVE = "jax.experimental.sparse.linalg.spsolve"

WORKS = [
    _special_work("kv"),
    _special_work("gammainc"),
    _work("gradient of a Matérn covariance of 1,000 points", _matern, 8, "its value"),
    _work(
        "lfilter on a million samples",
        partial(_lfilter, is_gradient=False),
        1.2,
        "SciPy",
        "lax.scan",
    ),
    _work("gradient of that", partial(_lfilter, is_gradient=True), 5, "SciPy", "lax.scan"),
    _work(
        "first gradient of solve_banded, 200 bands a side", _first_banded_gradient, 1.5, "5 bands"
    ),
    _work("fftn of 2048 by 2048", _fftn, 1.15, "scipy.fft", "jax.numpy.fft"),
    _work("all-MiniLM-L6-v2, 8 by 64 tokens", _minilm, 1.15, "onnxruntime"),
    _work(
        "spsolve and its gradient, 90,000 unknowns",
        partial(_poisson, is_block=False),
        1.3,
        "splu",
        _JAX_SPSOLVE,
    ),
    _work(
        "spsolve, vmap over 32 right-hand sides",
        partial(_poisson, is_block=True),
        1.2,
        "splu",
        _JAX_SPSOLVE,
    ),
]
