"""Mechanics, optics and quantum physics."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numba import njit

from .model import repeated, twin_of, uniform


def n_body(positions, masses, softening=0.1):
    n = len(masses)
    acceleration = np.zeros((n, 3))
    for i in range(n):
        for j in range(n):
            if i != j:
                d = positions[j] - positions[i]
                acceleration[i] += masses[j] * d / (np.dot(d, d) + softening**2) ** 1.5
    return acceleration


@twin_of(n_body, uniform(-1, 1, 5, 3), uniform(1, 2, 5), softening=0.2)
def _(x, masses, softening):
    d = x[None] - x[:, None]
    return jnp.einsum("j,ijk,ij->ik", masses, d, ((d**2).sum(2) + softening**2) ** -1.5)


def lennard_jones(x, sigma, box=3.0, cutoff=1.45):
    energy = 0.0
    for i in range(x.shape[0] - 1):
        for j in range(i + 1, x.shape[0]):
            d = x[i] - x[j]
            d -= box * np.rint(d / box)
            r = np.linalg.norm(d)
            if r < cutoff:
                s6 = (sigma / r) ** 6
                energy += 4 * (s6 * s6 - s6)
    return energy


@twin_of(lennard_jones, uniform(0, 3, 7, 3), 0.5)
def _(x, sigma):
    i, j = np.triu_indices(len(x), 1)
    r = jnp.linalg.norm((x[i] - x[j] + 1.5) % 3 - 1.5, axis=1)
    return jnp.where(r < 1.45, 4 * ((sigma / r) ** 12 - (sigma / r) ** 6), 0).sum()


def kepler_orbit(times, period, e):
    velocity = np.empty_like(times)
    for k, t in enumerate(times):
        mean = 2 * np.pi * (t / period % 1.0)
        anomaly, change = mean, 1.0
        while abs(change) > 1e-14:
            change = (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
            anomaly -= change
        true = math.atan2(math.sqrt(1 - e * e) * math.sin(anomaly), math.cos(anomaly) - e)
        velocity[k] = math.cos(true + 0.3) + e * math.cos(0.3)
    return velocity


@twin_of(kepler_orbit, uniform(0, 10, 6), 3.7, 0.3)
def _(times, period, e):
    mean = 2 * jnp.pi * times / period
    anomaly = repeated(lambda anomaly: mean + e * jnp.sin(anomaly), mean, 60)
    true = 2 * jnp.arctan(jnp.sqrt((1 + e) / (1 - e)) * jnp.tan(anomaly / 2))
    return jnp.cos(true + 0.3) + e * jnp.cos(0.3)


def ray_tracing(heights, curvatures, gaps, indices):
    spots = np.zeros(heights.size)
    for r in range(heights.size):
        p, d, vertex = np.array([heights[r], -1.0]), np.array([0.0, 1.0]), 0.0
        for s in range(curvatures.size):
            centre = np.array([0.0, vertex + 1 / curvatures[s]])
            b = np.sum((p - centre) * d)
            discriminant = b * b - np.sum((p - centre) ** 2) + 1 / curvatures[s] ** 2
            if discriminant < 0:
                raise ValueError("the ray misses the lens")
            p = p + (-b - np.sign(curvatures[s]) * np.sqrt(discriminant)) * d
            normal = (centre - p) * curvatures[s]
            ratio, cosine = indices[s] / indices[s + 1], np.sum(normal * d)
            d = ratio * d + (np.sqrt(1 - ratio**2 * (1 - cosine**2)) - ratio * cosine) * normal
            vertex += gaps[s]
        spots[r] = p[0] + d[0] / d[1] * (vertex - p[1])
    return spots


@twin_of(ray_tracing, [0.1, 0.3, -0.5], [0.2, -0.25], [0.5, 4.0], [1.0, 1.5, 1.1])
def _(heights, curvatures, gaps, indices):
    # It works with angles, where the model works with vectors.
    y, angle = heights, 0 * heights  # y is the ray's height in the plane of the next vertex
    for c, gap, before, after in zip(curvatures, gaps, indices, indices[1:]):
        sine = c * y * jnp.cos(angle) + jnp.sin(angle)
        angle = angle - jnp.arcsin(sine) + jnp.arcsin(sine * before / after)
        y = (sine * before / after - jnp.sin(angle)) / c / jnp.cos(angle) + gap * jnp.tan(angle)
    return y


def thin_film(thickness, index, wavelengths):
    reflectance = np.empty(len(wavelengths))
    for w in range(len(wavelengths)):
        b, c = 1.0 + 0j, 1.52 + 0j
        for k in range(len(thickness) - 1, -1, -1):
            phase = 2 * np.pi * index[k] * thickness[k] / wavelengths[w]
            b, c = (
                np.cos(phase) * b + 1j * np.sin(phase) / index[k] * c,
                1j * index[k] * np.sin(phase) * b + np.cos(phase) * c,
            )
        reflectance[w] = abs((b - c) / (b + c)) ** 2
    return reflectance


@twin_of(thin_film, uniform(50, 150, 4), uniform(1.3, 2.4, 4), [450.0, 550.0, 650.0])
def _(thickness, index, wavelengths):
    n = [1.0, *index, 1.52]
    r = (n[4] - n[5]) / (n[4] + n[5])
    for k in (3, 2, 1, 0):  # by Airy's recursion
        r = r * jnp.exp(-4j * jnp.pi * index[k] * thickness[k] / wavelengths)
        fresnel = (n[k] - n[k + 1]) / (n[k] + n[k + 1])
        r = (fresnel + r) / (1 + fresnel * r)
    return jnp.abs(r) ** 2


@njit
def _lorenz(state, sigma, rho, beta):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


def lorenz(start, sigma, rho, beta, dt=0.01):
    path = np.zeros((21, 3))
    path[0] = start
    for n in range(20):
        y = path[n]
        k1 = _lorenz(y, sigma, rho, beta)
        k2 = _lorenz(y + dt / 2 * k1, sigma, rho, beta)
        k3 = _lorenz(y + dt / 2 * k2, sigma, rho, beta)
        k4 = _lorenz(y + dt * k3, sigma, rho, beta)
        path[n + 1] = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


@twin_of(lorenz, [1.0, 2.0, 20.0], 10.0, 28.0, 8 / 3)
def _(start, sigma, rho, beta):
    def f(s):
        return jnp.array([[-sigma, sigma, 0], [rho, -1, -s[0]], [0, s[0], -beta]]) @ s

    def step(y, _):
        k = [f(y)]
        for h in (0.005, 0.005, 0.01):
            k.append(f(y + h * k[-1]))
        return y + 0.01 / 6 * (sum(k) + k[1] + k[2]), y

    return jax.lax.scan(step, start, length=21)[1]


def boris_pusher(v0, electric, magnetic):
    x, v = np.zeros(3), v0.copy()
    for _ in range(10):
        t = 0.05 * magnetic * (1 + 0.1 * x[2])
        minus = v + 0.05 * electric
        plus = minus + np.cross(minus + np.cross(minus, t), 2 * t / (1 + t @ t))
        v = plus + 0.05 * electric
        x += 0.1 * v
    return x, v


@twin_of(boris_pusher, [1.0, 0.2, 0.5], [0.1, -0.2, 0.3], [0.3, 0.1, 2.0])
def _(v, electric, magnetic):
    def step(state):
        x, v = state
        turn = jnp.cross(jnp.eye(3), 0.05 * magnetic * (1 + 0.1 * x[2])).T
        v = jnp.linalg.solve(jnp.eye(3) - turn, (jnp.eye(3) + turn) @ (v + 0.05 * electric))
        v += 0.05 * electric
        return x + 0.1 * v, v

    return repeated(step, (jnp.zeros(3), v), 10)


def quantum_well(potential):
    n = potential.size
    hamiltonian = np.diag(2 + potential) - np.eye(n, k=1) - np.eye(n, k=-1)
    return np.linalg.eigvalsh(hamiltonian)[:3]


@twin_of(quantum_well, uniform(0, 1, 8))
def _(potential):
    hopping = jnp.eye(8, k=1) + jnp.eye(8, k=-1)
    return jnp.linalg.eigvalsh(jnp.diag(2 + potential) - hopping)[:3]


def rabi_pulse(amplitudes, detuning):
    psi = np.zeros(2, dtype=np.complex128)
    psi[0] = 1
    for a in amplitudes:
        c, s = np.cos(a / 2), np.sin(a / 2)
        psi[0], psi[1] = c * psi[0] - 1j * s * psi[1], c * psi[1] - 1j * s * psi[0]
        psi *= np.exp(-0.5j * detuning * np.array([1.0, -1.0]))
    return np.abs(psi) ** 2


@twin_of(rabi_pulse, uniform(0.2, 0.8, 5), 0.4)
def _(amplitudes, detuning):
    x, y, z = 0.0, 0.0, 1.0  # on the Bloch sphere
    for a in amplitudes:
        y, z = y * jnp.cos(a) - z * jnp.sin(a), y * jnp.sin(a) + z * jnp.cos(a)
        c, s = jnp.cos(detuning), jnp.sin(detuning)
        x, y = x * c - y * s, x * s + y * c
    return jnp.array([1 + z, 1 - z]) / 2
