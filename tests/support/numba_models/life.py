"""Neurons, epidemics, ecology and chemistry."""

import collections
import math

import jax
import jax.numpy as jnp
import numpy as np
from numba import njit

from .model import repeated, twin_of, uniform


def hodgkin_huxley(current, g_na, g_k, dt=0.02):
    v, m, h, n = -65.0, 0.05, 0.6, 0.32
    trace = np.empty(current.size)
    for t in range(current.size):
        m += dt * (0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)) * (1 - m))
        m -= dt * 4 * np.exp(-(v + 65) / 18) * m
        h += dt * (0.07 * np.exp(-(v + 65) / 20) * (1 - h) - h / (1 + np.exp(-(v + 35) / 10)))
        n += dt * (0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)) * (1 - n))
        n -= dt * 0.125 * np.exp(-(v + 65) / 80) * n
        v += dt * (current[t] - g_na * m**3 * h * (v - 50) - g_k * n**4 * (v + 77) - 0.3 * (v + 54))
        trace[t] = v
    return trace


@twin_of(hodgkin_huxley, uniform(20, 40, 60), 120.0, 36.0)
def _(current, g_na, g_k):
    def step(state, i):
        v, m, h, n = state
        m += 0.002 * (v + 40) / -jnp.expm1(-(v + 40) / 10) * (1 - m)
        m *= 1 - 0.08 * jnp.exp(-(v + 65) / 18)
        h += 0.02 * (0.07 * jnp.exp(-(v + 65) / 20) * (1 - h) - h * jax.nn.sigmoid((v + 35) / 10))
        n += 0.0002 * (v + 55) / -jnp.expm1(-(v + 55) / 10) * (1 - n)
        n *= 1 - 0.0025 * jnp.exp(-(v + 65) / 80)
        v += 0.02 * (i - g_na * m**3 * h * (v - 50) - g_k * n**4 * (v + 77) - 0.3 * (v + 54))
        return (v, m, h, n), v

    return jax.lax.scan(step, (-65.0, 0.05, 0.6, 0.32), current)[1]


def spiking_network(weights, drive):
    v = np.zeros(drive.size)
    spikes = np.zeros(drive.size, dtype=np.int64)
    for _ in range(15):
        v += 0.2 * (drive - v)
        for i in np.where(v > 1)[0]:
            v += weights[i]
            v[i] = 0.0
            spikes[i] += 1
    return v, spikes


@twin_of(spiking_network, uniform(-0.2, 0.2, 4, 4), uniform(1.2, 2.5, 4))
def _(weights, drive):
    def step(state):
        v, spikes = state
        v = 0.8 * v + 0.2 * drive
        fires = v > 1
        for i in range(4):
            v = jnp.where(fires[i], (v + weights[i]).at[i].set(0), v)
        return v, spikes + fires

    return repeated(step, (jnp.zeros(4), jnp.zeros(4, int)), 15)


def epidemic(contacts, beta, gamma, days):
    groups = contacts.shape[0]
    s, i = np.ones(groups) - 0.01, np.full(groups, 0.01)
    cases = np.zeros((days, groups))
    for day in range(days):
        new = s * (1 - np.exp(-beta * contacts.dot(i)))
        s -= new
        i += new - gamma * i
        cases[day, :] = new
    return cases, cases.sum(axis=1).max()


@twin_of(epidemic, uniform(1, 5, 3, 3), 0.15, 0.2, days=14)
def _(contacts, beta, gamma, days):
    def step(state, _):
        s, i = state
        new = -s * jnp.expm1(-beta * contacts @ i)
        return (s - new, (1 - gamma) * i + new), new

    cases = jax.lax.scan(step, (jnp.full(3, 0.99), jnp.full(3, 0.01)), length=days)[1]
    return cases, cases.sum(1).max()


def leslie(fertility, survival, population):
    n = fertility.size
    matrix = np.zeros((n, n))
    matrix[0, :] = fertility
    for age in range(n - 1):
        matrix[age + 1, age] = survival[age]
    return np.log(np.linalg.matrix_power(matrix, 6) @ population)


@twin_of(leslie, uniform(0.2, 1.5, 4), uniform(0.4, 0.9, 3), uniform(10, 50, 4))
def _(fertility, survival, population):
    return jnp.log(repeated(lambda x: jnp.append(fertility @ x, survival * x[:-1]), population, 6))


def reaction_network(c0, rates, reactants, products):
    c = c0.copy()
    for _ in range(10):
        change = np.zeros_like(c)
        for r in range(len(rates)):
            rate = rates[r] * np.prod(c[reactants[r]])
            for s in reactants[r]:
                change[s] -= rate
            change[products[r]] += rate
        c += 0.05 * change
    return c


@twin_of(
    reaction_network, uniform(0.5, 1, 4), uniform(1, 2, 3), [[0, 1], [2, 2], [1, 3]], [2, 3, 0]
)
def _(c, rates, reactants, products):
    def step(c):
        rate = 0.05 * rates * c[reactants].prod(1)
        return c.at[reactants].add(-rate[:, None]).at[products].add(rate)

    return repeated(step, c, 10)


Drug = collections.namedtuple("Drug", "absorption elimination volume")


@njit
def _bateman(drug, t):
    if t <= 0:
        return 0.0
    shape = math.exp(-drug.elimination * t) - math.exp(-drug.absorption * t)
    return drug.absorption / (drug.absorption - drug.elimination) * shape / drug.volume


def pharmacokinetics(theta, doses, times):
    drug = Drug(math.exp(theta[0]), math.exp(theta[1]), math.exp(theta[2]))
    levels = np.array(
        [sum([d * _bateman(drug, t - 12 * k) for k, d in enumerate(doses)]) for t in times]
    )
    return levels, np.sum(0.5 * (levels[1:] + levels[:-1]) * np.diff(times))


@twin_of(pharmacokinetics, [0.3, -2.0, 3.0], [100.0, 50.0, 50.0], [1.0, 5.0, 13.0, 20.0, 30.0])
def _(theta, doses, times):
    ka, ke, volume = jnp.exp(theta)
    t = jnp.maximum(times[:, None] - 12 * jnp.arange(3), 0)
    levels = ka / (ka - ke) / volume * (jnp.exp(-ke * t) - jnp.exp(-ka * t)) @ doses
    return levels, jnp.trapezoid(levels, times)
