"""A Kelvin-Helmholtz instability: the compressible Euler equations on a periodic unit square.

Finite volumes, of second order (MUSCL-Hancock). Arrays are indexed [x, y], and need 64-bit mode.
The solver takes its flux as an argument: `bound_flux()` is in C, and `jax_flux` is its twin.
"""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

import jaxbind

GAMMA = 5 / 3
CFL = 0.4


class Conserved(NamedTuple):
    """Densities of what the equations conserve, or their fluxes."""

    mass: jax.Array
    momentum_x: jax.Array
    momentum_y: jax.Array
    energy: jax.Array


class Primitive(NamedTuple):
    density: jax.Array
    velocity_x: jax.Array
    velocity_y: jax.Array
    pressure: jax.Array


def to_conserved(w):
    rho, u, v, p = w
    return Conserved(rho, rho * u, rho * v, p / (GAMMA - 1) + rho * (u * u + v * v) / 2)


def to_primitive(state):
    u, v = state.momentum_x / state.mass, state.momentum_y / state.mass
    return Primitive(
        state.mass, u, v, (GAMMA - 1) * (state.energy - state.mass * (u * u + v * v) / 2)
    )


def sound_speed(w):
    return jnp.sqrt(GAMMA * w.pressure / w.density)


def flux_routine(name):
    # These flags let the loops vectorise.
    flags = ["-march=native", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]
    source = Path(__file__).with_name("kelvin_helmholtz_flux.c")
    return jaxbind.native.routine(source, name, flags=flags)


def bound_flux():
    op = jaxbind.bind(flux_routine("rusanov"), vjp=flux_routine("rusanov_vjp"), thread_safe=True)
    return lambda cells, slopes, axis: Conserved(
        *op(jnp.stack(cells), jnp.stack(slopes), axis=axis)
    )


def jax_flux(cells, slopes, axis):
    """The Rusanov flux through the face between each cell and the next along `axis`."""
    left = jax.tree.map(lambda w, dw: w + dw / 2, cells, slopes)
    right = jax.tree.map(lambda w, dw: jnp.roll(w - dw / 2, -1, axis), cells, slopes)
    speed = jnp.maximum(*(jnp.abs(w[1 + axis]) + sound_speed(w) for w in (left, right)))

    def euler_flux(w):
        flux = [w[1 + axis] * density for density in to_conserved(w)]
        flux[1 + axis] += w.pressure
        flux[3] += w[1 + axis] * w.pressure
        return Conserved(*flux)

    return jax.tree.map(
        lambda f_left, f_right, u_left, u_right: (
            (f_left + f_right + speed * (u_left - u_right)) / 2
        ),
        *map(euler_flux, (left, right)),
        *map(to_conserved, (left, right)),
    )


def centres(n):
    return (jnp.arange(n) + 0.5) / n


def initial_state(kick):
    """`kick`, of shape (2, n), is the vertical velocity along the lower and the upper interface."""
    n = kick.shape[1]
    y = centres(n)
    band = jnp.broadcast_to(jnp.abs(y - 0.5) < 0.25, (n, n))
    near_interface = jnp.exp(-(((y - jnp.array([[0.25], [0.75]])) / 0.05) ** 2))
    density, velocity = jnp.where(band, 2.0, 1.0), jnp.where(band, 0.5, -0.5)
    return to_conserved((density, velocity, kick.T @ near_interface, 2.5))


def limited_slope(field, axis):
    """The change across a cell. Van Albada's limiter is smooth, which suits a gradient."""
    # With ghost cells, XLA's gradient is twice as fast as with jnp.roll.
    padded = jnp.pad(field, [(1, 1) if each == axis else (0, 0) for each in (0, 1)], mode="wrap")
    changes = jnp.diff(padded, axis=axis)
    behind, ahead = (lax.slice_in_dim(changes, *ends, axis=axis) for ends in ((0, -1), (1, None)))
    small = 1e-4  # where changes are below its root, the slope is not limited
    return (behind * ahead + small) * (behind + ahead) / (behind**2 + ahead**2 + 2 * small)


def step(flux, state, time_left=jnp.inf):
    """The next state, and the time that is left then."""
    n, w = len(state.mass), to_primitive(state)
    fastest = jnp.max(sound_speed(w) + jnp.sqrt(w.velocity_x**2 + w.velocity_y**2))
    dt = jnp.minimum(CFL / n / fastest, time_left)

    dx, dy = (Primitive(*(limited_slope(field, axis) for field in w)) for axis in (0, 1))
    divergence = dx.velocity_x + dy.velocity_y
    sources = (
        w.density * divergence,
        dx.pressure / w.density,
        dy.pressure / w.density,
        GAMMA * w.pressure * divergence,
    )
    halfway = jax.tree.map(
        lambda q, qx, qy, source: q - dt * n / 2 * (w.velocity_x * qx + w.velocity_y * qy + source),
        *(w, dx, dy, Primitive(*sources)),
    )

    def update(q, fx, fy):
        return q - dt * n * (fx - jnp.roll(fx, 1, 0) + fy - jnp.roll(fy, 1, 1))

    fluxes = flux(halfway, dx, axis=0), flux(halfway, dy, axis=1)
    return jax.tree.map(update, state, *fluxes), time_left - dt


def simulate(flux, state, duration):
    """The state after `duration`, or NaNs if signals outrun the speed that the loop allows for.

    Reverse mode needs a fixed number of steps. Those that are left over have length zero.
    """
    top_speed = 3.2
    steps = int(duration * top_speed * len(state.mass) / CFL) + 1
    # The backward pass keeps one state for each step, and recomputes the rest.
    advance = jax.checkpoint(lambda _, carry: step(flux, *carry), prevent_cse=False)
    state, time_left = lax.fori_loop(0, steps, advance, (state, duration))
    return jax.tree.map(lambda q: jnp.where(time_left > 0, jnp.nan, q), state)
