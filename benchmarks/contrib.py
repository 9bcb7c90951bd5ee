"""The ready-made bindings, beside their libraries called directly."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import OURS, Contender, Sampler, Target, Unavailable, Work, timed

_GRID, _RIGHT_HAND_SIDES = 300, 32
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


def _work(title: str, prepare: Callable[[str], Sampler], factor: float, *rivals: str) -> Work:
    contenders = {name: Contender(partial(prepare, name)) for name in (OURS, *rivals)}
    return Work(title, contenders, [Target(factor, "time", rivals[0])])


_JAX_SPSOLVE = "jax.experimental.sparse.linalg.spsolve"

WORKS = [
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
