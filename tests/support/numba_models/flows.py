"""Partial differential equations on grids."""

import jax.numpy as jnp
import numpy as np
from numba import njit, prange

from .model import repeated, twin_of, uniform


def diffusion(u0, kappa, steps=10, dt=0.1):
    u = u0.copy()
    for _ in range(steps):
        flux = kappa * (u[1:] - u[:-1])
        u[1:-1] += dt * (flux[1:] - flux[:-1])
    return u


@twin_of(diffusion, uniform(0, 1, 12), uniform(0.5, 2, 11), steps=15)
def _(u, kappa, steps):
    return repeated(lambda u: u + 0.1 * jnp.pad(jnp.diff(kappa * jnp.diff(u)), 1), u, steps)


def shallow_water(depth, eta0, steps):
    g, dt = 9.81, 0.05
    ny, nx = depth.shape
    eta = eta0.copy()
    u = np.zeros((ny, nx + 1))
    v = np.zeros((ny + 1, nx))
    for _ in range(steps):
        for j in range(ny):
            for i in range(1, nx):
                h = 0.5 * (depth[j, i] + depth[j, i - 1] + eta[j, i] + eta[j, i - 1])
                u[j, i] -= dt * g * h * (eta[j, i] - eta[j, i - 1])
        for j in range(1, ny):
            for i in range(nx):
                h = 0.5 * (depth[j, i] + depth[j - 1, i] + eta[j, i] + eta[j - 1, i])
                v[j, i] -= dt * g * h * (eta[j, i] - eta[j - 1, i])
        for j in range(ny):
            for i in range(nx):
                eta[j, i] -= dt * (u[j, i + 1] - u[j, i] + v[j + 1, i] - v[j, i])
    return eta


@twin_of(shallow_water, uniform(1, 2, 5, 6), uniform(-0.1, 0.1, 5, 6), steps=12)
def _(depth, eta, steps):
    def step(state):
        eta, u, v = state
        h = depth + eta
        u = u - 0.05 * 9.81 * jnp.pad((h[:, 1:] + h[:, :-1]) / 2 * jnp.diff(eta), ((0, 0), (1, 1)))
        v = v - 0.05 * 9.81 * jnp.pad((h[1:] + h[:-1]) / 2 * (eta[1:] - eta[:-1]), ((1, 1), (0, 0)))
        return eta - 0.05 * (jnp.diff(u) + jnp.diff(v, axis=0)), u, v

    return repeated(step, (eta, jnp.zeros((5, 7)), jnp.zeros((6, 6))), steps)[0]


def burgers(u, nu):
    for _ in range(10):
        left, right = np.roll(u, 1), np.roll(u, -1)
        slope = np.where(u > 0, u - left, right - u)
        u = u - 0.1 * u * slope + nu * (left - 2 * u + right)
    return u


@twin_of(burgers, uniform(-1, 1, 16), 0.05)
def _(u, nu):
    def step(u):
        behind, ahead = u - jnp.roll(u, 1), jnp.roll(u, -1) - u
        return u - 0.1 * u * jnp.where(u > 0, behind, ahead) + nu * (ahead - behind)

    return repeated(step, u, 10)


def acoustic_wave(velocity, wavelet, receivers):
    n = velocity.size
    previous, now, following = np.zeros(n), np.zeros(n), np.zeros(n)
    traces = np.empty((wavelet.size, receivers.size))
    for t in range(wavelet.size):
        for i in range(1, n - 1):
            laplacian = now[i - 1] - 2 * now[i] + now[i + 1]
            following[i] = 2 * now[i] - previous[i] + velocity[i] ** 2 * laplacian
        following[n // 2] += wavelet[t]
        previous, now, following = now, following, previous
        traces[t] = now[receivers]
    return traces


@twin_of(acoustic_wave, uniform(0.4, 0.8, 14), uniform(-1, 1, 12), [3, 9, 9])
def _(velocity, wavelet, receivers):
    previous = now = jnp.zeros(14)
    traces = []
    for kick in wavelet:
        new = 2 * now - previous + velocity**2 * jnp.pad(jnp.diff(now, 2), 1)
        previous, now = now, new.at[7].add(kick)
        traces.append(now[receivers])
    return jnp.stack(traces)


@njit(parallel=True, fastmath=True)
def jacobi_poisson(source):
    ny, nx = source.shape
    p = np.zeros_like(source)
    for _ in range(8):
        new = np.zeros_like(p)
        for j in prange(1, ny - 1):
            for i in range(1, nx - 1):
                around = p[j - 1, i] + p[j + 1, i] + p[j, i - 1] + p[j, i + 1]
                new[j, i] = 0.25 * (around - np.sinh(source[j, i]))
        p = new
    return p


@twin_of(jacobi_poisson, uniform(-1, 1, 6, 7))
def _(source):
    def sweep(p):
        around = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
        return jnp.pad((around - jnp.sinh(source[1:-1, 1:-1])) / 4, 1)

    return repeated(sweep, 0 * source, 8)


@njit
def _laplacian(z):
    return z[:-2, 1:-1] + z[2:, 1:-1] + z[1:-1, :-2] + z[1:-1, 2:] - 4 * z[1:-1, 1:-1]


def gray_scott(u0, v0, feed, kill):
    big_u, big_v = u0.copy(), v0.copy()
    u, v = big_u[1:-1, 1:-1], big_v[1:-1, 1:-1]
    for _ in range(6):
        lu, lv, uvv = _laplacian(big_u), _laplacian(big_v), u * v * v
        u += 0.16 * lu - uvv + feed * (1 - u)
        v += 0.08 * lv + uvv - (feed + kill) * v
    return big_u, big_v


@twin_of(gray_scott, uniform(0.5, 1, 5, 5), uniform(0, 0.5, 5, 5), 0.035, 0.065)
def _(u, v, feed, kill):
    def laplacian(z):
        return sum(jnp.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

    def step(state):
        u, v = state
        inside = jnp.pad(jnp.ones((3, 3)), 1)
        du = 0.16 * laplacian(u) - u * v**2 + feed * (1 - u)
        return u + inside * du, v + inside * (0.08 * laplacian(v) + u * v**2 - (feed + kill) * v)

    return repeated(step, (u, v), 6)


GAMMA = 1.4


@njit
def _euler_flux(q):
    u = q[1] / q[0]
    p = (GAMMA - 1) * (q[2] - 0.5 * q[0] * u**2)
    return np.array([q[1], q[1] * u + p, (q[2] + p) * u]), abs(u) + np.sqrt(GAMMA * p / q[0])


def shock_tube(q0):
    q = q0.copy()
    n = q.shape[0]
    flux = np.empty((n - 1, 3))
    for _ in range(4):
        for i in range(n - 1):
            left, a = _euler_flux(q[i])
            right, b = _euler_flux(q[i + 1])
            flux[i, :] = 0.5 * (left + right) - 0.5 * max(a, b) * (q[i + 1] - q[i])
        q[1:-1] -= 0.1 * (flux[1:] - flux[:-1])
    return q


@twin_of(shock_tube, uniform(0.8, 1.2, 8, 3) * [1, 0.3, 2.5])
def _(q):
    def step(q):
        rho, m, e = q.T
        p = 0.4 * (e - m**2 / rho / 2)
        f = jnp.stack([m, m**2 / rho + p, (e + p) * m / rho], 1)
        c = (jnp.abs(m / rho) + jnp.sqrt(1.4 * p / rho))[:, None]
        flux = (f[1:] + f[:-1] - jnp.maximum(c[1:], c[:-1]) * (q[1:] - q[:-1])) / 2
        return q.at[1:-1].add(-0.1 * (flux[1:] - flux[:-1]))

    return repeated(step, q, 4)


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def lattice_boltzmann(f, tau):
    ny, nx, _ = f.shape
    for _ in range(3):
        rho = f.sum(axis=2)
        ux = (f * CX).sum(axis=2) / rho
        uy = (f * CY).sum(axis=2) / rho
        streamed = np.empty(f.shape)
        for k in range(9):
            cu = CX[k] * ux + CY[k] * uy
            equilibrium = WEIGHTS[k] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            relaxed = f[:, :, k] + (equilibrium - f[:, :, k]) / tau
            for j in range(ny):
                for i in range(nx):
                    streamed[(j + CY[k]) % ny, (i + CX[k]) % nx, k] = relaxed[j, i]
        f = streamed
    return f


@twin_of(lattice_boltzmann, uniform(0.9, 1.1, 3, 4, 9) * WEIGHTS, 0.8)
def _(f, tau):
    def step(f):
        rho = f.sum(2, keepdims=True)
        ux, uy = (f @ CX)[..., None] / rho, (f @ CY)[..., None] / rho
        cu = CX * ux + CY * uy
        f = f + (WEIGHTS * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2)) - f) / tau
        return jnp.stack([jnp.roll(f[..., k], (CY[k], CX[k]), (0, 1)) for k in range(9)], 2)

    return repeated(step, f, 3)
