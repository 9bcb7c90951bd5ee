"""Hydrology, climate and geophysics."""

import jax
import jax.numpy as jnp
import numpy as np
from numba import njit

from .model import repeated, twin_of, uniform


def bucket(rain, evaporation, parameters):
    capacity, beta, k = parameters
    soil, store = 0.5 * capacity, 0.0
    runoff = np.zeros(len(rain))
    for t in range(len(rain)):
        recharge = rain[t] * (soil / capacity) ** beta
        soil += rain[t] - recharge
        if soil > capacity:
            recharge += soil - capacity
            soil = capacity
        soil -= min(evaporation[t] * soil / capacity, soil)
        store += recharge
        runoff[t] = k * store
        store -= runoff[t]
    return runoff


@twin_of(bucket, uniform(0, 20, 20), uniform(1, 4, 20), [30.0, 2.0, 0.3])
def _(rain, evaporation, parameters):
    capacity, beta, k = parameters

    def day(state, weather):
        (soil, store), (p, e) = state, weather
        wet = jnp.minimum(soil + p * (1 - (soil / capacity) ** beta), capacity)
        store += p - (wet - soil)
        return (wet * (1 - e / capacity), (1 - k) * store), k * store

    return jax.lax.scan(day, (capacity / 2, 0.0), (rain, evaporation))[1]


def snow_melt(temperature, precipitation, factor, threshold):
    pack, melts = 0.0, []
    for t, p in zip(temperature, precipitation):
        if t < threshold:
            pack += p
            melts.append(0.0)
        else:
            melt = min(pack, factor * (t - threshold))
            pack -= melt
            melts.append(melt + p)
    return np.array(melts)


@twin_of(snow_melt, uniform(-6, 6, 15), uniform(0, 9, 15), 2.5, 0.5)
def _(temperature, precipitation, factor, threshold):
    def day(pack, weather):
        t, p = weather
        melt = jnp.where(t < threshold, -p, jnp.minimum(pack, factor * (t - threshold)))
        return pack - melt, melt + p

    return jax.lax.scan(day, 0.0, (temperature, precipitation))[1]


def unit_hydrograph(rain, shape, scale):
    t = np.arange(1, 7)
    response = t ** (shape - 1) * np.exp(-t / scale)
    return np.convolve(rain, response / response.sum())[: rain.size]


@twin_of(unit_hydrograph, uniform(0, 5, 10), 2.5, 1.3)
def _(rain, shape, scale):
    t = jnp.arange(1.0, 7.0)
    return jnp.convolve(rain, jax.nn.softmax((shape - 1) * jnp.log(t) - t / scale))[:10]


def energy_balance(t0, solar, transport):
    x = np.linspace(0.05, 0.95, t0.size)
    insolation = solar / 4 * (1 - 0.241 * (3 * x**2 - 1))
    t = t0.copy()
    for _ in range(12):
        albedo = np.full(t.size, 0.3)
        albedo[t < -10] = 0.62
        t += 0.05 * (insolation * (1 - albedo) - (204 + 2.17 * t) - transport * (t - t.mean()))
    return t


@twin_of(energy_balance, np.linspace(28, -35, 9), 1361.0, 3.8)
def _(t, solar, transport):
    insolation = solar / 4 * (1.241 - 0.723 * jnp.linspace(0.05, 0.95, 9) ** 2)

    def step(t):
        absorbed = insolation * jnp.where(t < -10, 0.38, 0.7)
        return t + 0.05 * (absorbed - 204 - 2.17 * t - transport * (t - t.mean()))

    return repeated(step, t, 12)


@njit
def _thomas(a, b, c, d):
    n = len(d)
    b, d = b.copy(), d.copy()
    for i in range(1, n):
        w = a[i - 1] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    d[-1] /= b[-1]
    for i in range(n - 2, -1, -1):
        d[i] = (d[i] - c[i] * d[i + 1]) / b[i]
    return d


def soil_heat(conductivity, surface):
    t = np.zeros(conductivity.size)
    diagonal = 1 + conductivity + np.append(conductivity[1:], 0.0)
    for top in surface:
        t[0] += conductivity[0] * top
        t = _thomas(-conductivity[1:], diagonal, -conductivity[1:], t)
    return t


@twin_of(soil_heat, uniform(0.5, 2, 7), uniform(5, 20, 5))
def _(k, surface):
    gradient = jnp.eye(7) - jnp.eye(7, k=-1)
    t, matrix = jnp.zeros(7), jnp.eye(7) + gradient.T @ jnp.diag(k) @ gradient
    for top in surface:
        t = jnp.linalg.solve(matrix, t.at[0].add(k[0] * top))
    return t


def glacier(bed, thickness, balance):
    h = thickness
    for _ in range(8):
        slope = np.diff(bed + h)
        flux = -0.01 * (0.5 * (h[1:] + h[:-1])) ** 5 * np.abs(slope) ** 2 * slope
        flux = np.concatenate((np.zeros(1), flux, np.zeros(1)))
        h = np.maximum(h - np.diff(flux) + balance * (bed + h - 1.6), 0.0)
    return h


@twin_of(glacier, np.linspace(2, 0, 9), uniform(0.2, 1, 9), 0.07)
def _(bed, h, balance):
    def step(h):
        flux = jnp.pad(0.01 * ((h[1:] + h[:-1]) / 2) ** 5 * jnp.diff(bed + h) ** 3, 1)
        return jax.nn.relu(h + jnp.diff(flux) + balance * (bed + h - 1.6))

    return repeated(step, h, 8)


def radiative_transfer(temperature, humidity, table_t, table_k):
    tau = np.interp(temperature, table_t, table_k) * humidity
    above = np.cumsum(tau[::-1])[::-1] - tau
    emission = 5.67e-8 * temperature**4
    return np.sum(emission * -np.expm1(-tau) * np.exp(-above)) + emission[0] * np.exp(-tau.sum())


@twin_of(
    radiative_transfer,
    uniform(220, 290, 6),
    uniform(0.1, 1, 6),
    np.linspace(200, 300, 5),
    uniform(0.2, 0.9, 5),
)
def _(temperature, humidity, table_t, table_k):
    flux = 5.67e-8 * temperature[0] ** 4
    for t, q in zip(temperature, humidity):
        passed = jnp.exp(-jnp.interp(t, table_t, table_k) * q)
        flux = flux * passed + 5.67e-8 * t**4 * (1 - passed)
    return flux


def gravity_survey(density, depth, stations):
    x = np.arange(density.size) * 1.0
    dx = stations.reshape(-1, 1) - x.reshape(1, -1)
    kernel = np.arctan((dx + 0.5) / depth) - np.arctan((dx - 0.5) / depth)
    return kernel @ density


@twin_of(gravity_survey, uniform(1, 3, 6), uniform(1, 2, 6), uniform(0, 5, 4))
def _(density, depth, stations):
    dx = stations[:, None] - jnp.arange(6)
    return (density * jnp.arctan2(depth, depth**2 + dx**2 - 0.25)).sum(1)
