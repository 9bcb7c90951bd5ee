"""One step of the Kelvin-Helmholtz demo at 256 by 256, and its gradient."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import OURS, Contender, Sampler, Target, Work, timed
from demos import kelvin_helmholtz as kh

CELLS, STEPS = 256, 20
TWIN = "pure JAX"

Flux = Callable[..., kh.Conserved]


def _with_pure_callback() -> Flux:
    """The same C code, through ctypes."""
    library = ctypes.CDLL(kh.compile_flux()._path)

    def call(name: str, like: Any, axis: int, *arguments: Any) -> Any:
        def host(*arguments: Any) -> Any:
            results = jax.tree.map(lambda struct: np.empty(struct.shape), structs)
            arrays = list(map(np.ascontiguousarray, jax.tree.leaves((arguments, results))))
            data = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            library[name](data, arrays[0].ctypes.shape, axis)
            return results

        structs = jax.eval_shape(lambda: like)
        return jax.pure_callback(host, structs, *arguments)

    @functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
    def flux(cells: kh.Primitive, slopes: kh.Primitive, axis: int) -> kh.Conserved:
        return call("rusanov", kh.Conserved(*cells), axis, cells, slopes)

    flux.defvjp(
        lambda cells, slopes, axis: (flux(cells, slopes, axis), (cells, slopes)),
        lambda axis, primals, cotangent: call("rusanov_vjp", primals, axis, primals, cotangent),
    )
    return flux


def _sampler(make_flux: Callable[[], Flux], transform: Callable[..., Any]) -> Sampler:
    flux = make_flux()
    advance = jax.checkpoint(lambda _, state: kh.step(flux, state)[0], prevent_cse=False)
    wave = 0.1 * jnp.sin(4 * jnp.pi * kh.centres(CELLS))
    run = transform(lambda state: jax.lax.fori_loop(0, STEPS, advance, state))
    return timed(jax.jit(run), kh.initial_state(jnp.stack([wave, wave])), units=STEPS)


def _work(title: str, transform: Callable[..., Any]) -> Work:
    fluxes = {OURS: kh.bound_flux, TWIN: lambda: kh.jax_flux, "pure_callback": _with_pure_callback}
    contenders = {
        name: Contender(functools.partial(_sampler, make_flux, transform))
        for name, make_flux in fluxes.items()
    }
    return Work(title, contenders, [Target(1, "speed", TWIN)])


WORKS = [
    _work("Kelvin-Helmholtz step, 256 by 256", lambda run: run),
    _work("its gradient", lambda run: jax.grad(lambda state: jnp.sum(run(state).mass ** 2))),
]
