"""The solver of the Kelvin-Helmholtz demo, with its C flux, against its pure JAX twin."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run

kh = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "demos/kelvin_helmholtz.py")))

CELLS, DURATION = 12, 0.25


def quickly_compiled(f):
    return jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})


@pytest.fixture(scope="module")
def flux():
    return kh.bound_flux()


@pytest.fixture(scope="module")
def start():
    # Noise, since a symmetric state has ties for the fastest cell, where there is no derivative.
    return kh.initial_state(np.random.default_rng(0).normal(scale=0.1, size=(2, CELLS)))


def end_and_gradient(flux, start):
    weights = kh.Conserved(*np.random.default_rng(1).normal(size=(4, CELLS, CELLS)))

    def both(start):
        end, pullback = jax.vjp(lambda state: kh.simulate(flux, state, DURATION), start)
        return end, pullback(weights)[0]

    return quickly_compiled(both)(start)


@pytest.fixture(scope="module")
def result(flux, start):
    return end_and_gradient(flux, start)


def test_mass_momentum_and_energy_are_conserved(start, result):
    end, _ = result
    for before, after in jax.device_get(list(zip(start, end))):
        assert np.abs(after - before).max() > 0.01
        assert abs(after.mean() - before.mean()) < 1e-14


def test_the_state_and_the_gradient_match_the_twins(start, result):
    assert_trees_close(result, end_and_gradient(kh.jax_flux, start), 1e-10)


@pytest.mark.parametrize(("shape", "axis"), [((3, 300), 0), ((2, 300), 1)])
def test_the_flux_and_its_vjp_on_oblong_grids_with_ties(flux, shape, axis):
    rng = np.random.default_rng(2)
    cells, slopes, seed = rng.uniform(-0.5, 0.5, (3, 4, *shape))
    cells[::3] += 2
    # Equal signal speeds on both sides of faces with a jump in the other velocity.
    cells[[0, 1 + axis, 3], :, :9], slopes[..., :9] = 1, 0
    arguments = kh.Primitive(*cells), kh.Primitive(*slopes)

    def both(flux):
        value, pullback = jax.vjp(lambda *arguments: flux(*arguments, axis=axis), *arguments)
        return value, pullback(kh.Conserved(*seed))

    assert_trees_close(*quickly_compiled(lambda: (both(flux), both(kh.jax_flux)))(), 1e-12)


def test_a_density_wave_converges_at_second_order(flux):
    def error(n):
        def density(time):
            x = kh.centres(n)[:, None] + kh.centres(n)
            return 1.5 + 0.3 * jnp.sin(2 * jnp.pi * (x - (0.4 - 0.1) * time))

        state = kh.simulate(flux, kh.to_conserved((density(0), 0.4, -0.1, 2.5)), 0.1)
        return jnp.mean(jnp.abs(state.mass - density(0.1)))

    coarse, fine = quickly_compiled(lambda: (error(24), error(48)))()
    assert coarse / fine > 3.5


def test_the_flux_refuses_what_it_cannot_serve(flux):
    cells = np.ones((4, 3, 3))
    for slopes in (cells[:3], cells[..., :2]):
        with pytest.raises(ValueError, match=r"slopes has the shape .* make \(4, 3, 3\)"):
            flux(cells, slopes, axis=0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="assertion `axis == 0"):
        run(flux, cells, cells, axis=2)
