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
    library = ctypes.CDLL(kh.flux_routine("rusanov").project.build.path)

    def call(name: str, n_results: int, axis: int, *arguments: jax.Array) -> list[jax.Array]:
        def host(*arguments: Any) -> list[np.ndarray]:
            results = [np.zeros(like.shape) for _ in range(n_results)]
            arrays = [*map(np.ascontiguousarray, arguments), *results]
            library[name](*like.shape[1:], axis, *(array.ctypes for array in arrays))
            return results

        like = jax.eval_shape(lambda: arguments[0])
        return jax.pure_callback(host, [like] * n_results, *arguments)

    @functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
    def flux(cells: jax.Array, slopes: jax.Array, axis: int) -> jax.Array:
        return call("rusanov", 1, axis, cells, slopes)[0]

    flux.defvjp(
        lambda cells, slopes, axis: (result := flux(cells, slopes, axis), (cells, slopes, result)),
        lambda axis, saved, cotangent: tuple(call("rusanov_vjp", 2, axis, *saved, cotangent)),
    )
    return lambda cells, slopes, axis: kh.Conserved(
        *flux(jnp.stack(cells), jnp.stack(slopes), axis)
    )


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
