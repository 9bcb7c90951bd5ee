"""ducc0's transforms against direct sums, and against JAXbind 1.3.1."""

import os
import runpy
import subprocess
from pathlib import Path

import ducc0
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from support.ops import assert_trees_close, random_array

import jaxbind
from jaxbind.contrib import jaxducc0

GRID = {"pixsize_x": 0.004, "pixsize_y": 0.003, "npix_x": 32, "npix_y": 34}
UVW, FREQ = 10 * random_array(np.random.default_rng(0), (5, 3)), np.array([1e9, 1.1e9])


def assert_like_twin(op, twin, shape, dtype=np.float64, tolerance=1e-11):
    """Under `vmap`: the value, and a Hessian's product, which needs the transpose."""

    def results(f, x):
        gradient = jax.grad(lambda x: jnp.sum((f(x)[0].real + 2 * f(x)[0].imag) ** 3))
        return jax.vmap(lambda x: (f(x), jax.jvp(gradient, (x,), (x**2,))), -1)(x)

    x = random_array(np.random.default_rng(0), (*shape, 2), dtype)
    found, expected = jax.jit(lambda x: (results(op, x), results(lambda x: [twin(x)], x)))(x)
    scales = jax.tree.map(lambda y: np.abs(y).max(), expected)
    assert_trees_close(*(jax.tree.map(np.divide, y, scales) for y in (found, expected)), tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_c2c(dtype):
    assert_like_twin(jaxducc0.c2c, jnp.fft.fftn, (3, 4), dtype)
    assert_like_twin(
        lambda x: jaxducc0.c2c(x, axes=[0, -1], forward=False, inorm=2),
        lambda x: jnp.fft.ifftn(x, axes=(0, 2)),
        (3, 2, 4),
        dtype,
    )


def test_genuine_fht(x64_off):
    def twin(x):
        spectrum = jnp.fft.fftn(x, norm="ortho")
        return spectrum.real - spectrum.imag

    assert_like_twin(lambda x: jaxducc0.genuine_fht(x, inorm=1), twin, (3, 4), np.float32, 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-5)])
def test_healpix_is_a_sum_of_real_harmonics(dtype, tolerance):
    lmax, mmax = 4, 3
    theta, phi = ducc0.healpix.Healpix_Base(2, "RING").pix2ang(np.arange(48)).T
    rows = []
    for m in range(mmax + 1):
        for degree in range(m, lmax + 1):
            y = scipy.special.sph_harm_y(degree, m, theta, phi)
            rows += [2**0.5 * y.real, -(2**0.5) * y.imag] if m else [y.real]
    matrix, op = np.array(rows, dtype), jaxducc0.get_healpix_sht(2, lmax, mmax, 0)
    assert len(rows) == 2 * jaxducc0.nalm(lmax, mmax) - lmax - 1
    assert_like_twin(op, lambda alm: alm @ matrix, (1, len(rows)), dtype, tolerance)


@pytest.mark.parametrize("spin", [1, 2])
def test_healpix_with_spin_has_the_transpose_of_its_matrix(spin):
    op, alm = jaxducc0.get_healpix_sht(2, 3, 3, spin), np.ones((2, 16))
    assert_trees_close(jax.jacrev(op)(alm), jax.jacfwd(op)(alm))


@pytest.mark.parametrize(("x64", "epsilon"), [(True, 1e-10), (False, 1e-4)])
def test_gridder_is_the_measurement_equation(x64, epsilon):
    weights, mask = np.arange(1.0, 11).reshape(5, 2), np.arange(10).reshape(5, 2) != 3
    op = jaxducc0.get_wgridder(
        **GRID,
        epsilon=epsilon,
        do_wgridding=True,
        wgt=weights,
        mask=mask,
        double_precision_accumulation=True,
    )
    x, y = np.meshgrid(0.004 * np.arange(-16, 16), 0.003 * np.arange(-17, 17), indexing="ij")
    n = np.sqrt(1 - x**2 - y**2)
    phases = np.einsum("rk,c,kxy->rcxy", UVW, FREQ / 299792458, [x, y, 1 - n])
    matrix = np.exp(-2j * np.pi * phases) / n * (weights * mask)[..., None, None]
    with jax.enable_x64(x64):
        assert_like_twin(
            lambda dirty: op(UVW, FREQ, dirty),
            lambda dirty: jnp.tensordot(matrix, dirty),
            (32, 34),
            tolerance=10 * epsilon,
        )


def test_converters_are_inverses_and_fill_out():
    packed = random_array(np.random.default_rng(0), (2, 9))
    alm, back = np.empty((2, 6), complex), np.empty_like(packed)
    assert jaxducc0._realalm2alm(packed, 2, complex, alm) is alm
    assert jaxducc0._alm2realalm(alm, 2, float, out=back) is back
    np.testing.assert_allclose(alm[:, 3] * 2**0.5, packed[:, 3] + 1j * packed[:, 4])
    np.testing.assert_allclose(back, packed)


def test_packing_has_derivatives_and_is_the_transforms_own():
    packed = random_array(np.random.default_rng(0), (2, 9))
    alm = jaxducc0.unpack_alm(packed, 2)
    assert_trees_close(alm, jaxducc0._realalm2alm(packed, 2, complex))
    round_trip = jax.jacrev(lambda p: jaxducc0.pack_alm(jaxducc0.unpack_alm(p, 2), 2))
    assert_trees_close(round_trip(packed[0]), np.eye(9))


def test_check():
    rng = np.random.default_rng(0)
    gridder = jaxducc0.get_wgridder(**GRID, epsilon=1e-12, do_wgridding=False)
    jaxbind.check(jaxducc0.c2c, random_array(rng, (3, 4), complex))
    jaxbind.check(jaxducc0.genuine_fht, random_array(rng, (3, 4)))
    jaxbind.check(jaxducc0.get_healpix_sht(2, 3, 3, 2), random_array(rng, (2, 16)))
    jaxbind.check(lambda dirty: gridder(UVW, FREQ, dirty), random_array(rng, (32, 34)))


def gridder(**kwargs):
    return jaxducc0.get_wgridder(**GRID, epsilon=1e-5, do_wgridding=False, **kwargs)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: jaxducc0.genuine_fht(np.ones(3, complex)), TypeError, "real array"),
        (lambda: jaxducc0.c2c(np.ones(3), axes=(1,)), ValueError, "out of bounds"),
        (lambda: jaxducc0.get_healpix_sht(2, 3, 4, 0), ValueError, "mmax=4"),
        (lambda: jaxducc0.get_healpix_sht(2, 3, 3, 0)(np.ones(16)), ValueError, r"\(1, 16\)"),
        (lambda: gridder(vis=None), NotImplementedError, "vis="),
        (lambda: gridder()(UVW, FREQ, np.ones((32, 32))), ValueError, r"\(32, 34\)"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_same_results_as_jaxbind_1(tmp_path):
    if not (python := os.environ.get("JAXBIND_PEER_PYTHON")):
        pytest.skip("JAXBIND_PEER_PYTHON must name a Python that has JAXbind 1.3.1 and ducc0")
    script, saved = Path(__file__).with_name("ducc0_cases.py"), tmp_path / "results.npz"
    # -I: whatever the path says here, that Python must import its own jaxbind.
    version = subprocess.check_output([python, "-I", script, saved], text=True, timeout=120)
    assert version.strip() == ducc0.__version__, f"{python} must have the same ducc0"
    ours = runpy.run_path(str(script))["results"]()
    with np.load(saved) as theirs:
        assert theirs.keys() == ours.keys()
        for name, expected in theirs.items():
            tolerance = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max()
            np.testing.assert_allclose(
                ours[name], expected, 0, tolerance, err_msg=name, strict=True
            )
