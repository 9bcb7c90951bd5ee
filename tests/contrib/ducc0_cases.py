"""Calls of `jaxducc0` that run on any implementation. As a script, saves their results."""

import sys

import ducc0
import jax
import numpy as np

from jaxbind.contrib import jaxducc0

GRID = {"pixsize_x": 0.004, "pixsize_y": 0.003, "npix_x": 32, "npix_y": 34}


def results():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, 4))
    uvw, freq = 10 * rng.normal(size=(5, 3)), np.array([1e9, 1.1e9])
    gridder = jaxducc0.get_wgridder(
        **GRID, epsilon=1e-9, do_wgridding=True, flip_v=True, center_x=0.01
    )
    n_packed = 2 * jaxducc0.nalm(4, 3) - 5
    alm = rng.normal(size=(2, n_packed))
    calls = {
        "c2c": (jaxducc0.c2c, x + 1j * x[::-1]),
        "c2c options": (lambda z: jaxducc0.c2c(z, axes=(0, 2), forward=False, inorm=1), x + 1j),
        "fht": (jaxducc0.genuine_fht, x.astype(np.float32)),
        "fht vmap": (jax.vmap(lambda a: jaxducc0.genuine_fht(a, axes=(0, 1), nthreads=2)), x),
        "spin 0": (jaxducc0.get_healpix_sht(2, 4, 3, 0), alm[:1]),
        "spin 2": (jaxducc0.get_healpix_sht(2, 4, 3, 2, nthreads=2), alm),
        "gridder": (lambda dirty: gridder(uvw, freq, dirty), rng.normal(size=(32, 34))),
    }
    found = {}
    for name, (f, argument) in calls.items():
        value, pullback = jax.vjp(f, argument)
        assert type(value) is list and len(value) == 1
        found[name], found[f"{name}, transposed"] = value[0], pullback([value[0] ** 2])[0]
    found["unpacked"] = jaxducc0._realalm2alm(alm, 4, np.complex128)
    found["packed"] = jaxducc0._alm2realalm(found["unpacked"] * (1 + 2j), 4, np.float64)
    return found


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    np.savez(sys.argv[1], **results())
    print(ducc0.__version__)
