"""Statistics, signals and finance."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from numba import njit

from .model import repeated, twin_of, uniform


def kalman_filter(transition, noise, observations):
    n = transition.shape[0]
    x, p, h = np.zeros(n), np.eye(n), np.eye(n)[:2]
    likelihood = 0.0
    for y in observations:
        x = transition @ x
        p = transition @ p @ transition.T + np.diag(noise)
        s = h @ p @ h.T + 0.1 * np.eye(2)
        gain = p @ h.T @ np.linalg.inv(s)
        innovation = y - h @ x
        likelihood -= 0.5 * (innovation @ np.linalg.solve(s, innovation) + np.log(np.linalg.det(s)))
        x = x + gain @ innovation
        p = (np.eye(n) - gain @ h) @ p
    return likelihood, x


@twin_of(kalman_filter, uniform(-0.5, 0.6, 3, 3), uniform(0.1, 0.5, 3), uniform(-1, 1, 5, 2))
def _(a, noise, observations):
    def step(state, y):
        x, p = a @ state[0], a @ state[1] @ a.T + jnp.diag(noise)
        s = p[:2, :2] + 0.1 * jnp.eye(2)
        gain = jnp.linalg.solve(s, p[:2]).T
        density = stats.multivariate_normal.logpdf(y, x[:2], s) + jnp.log(2 * jnp.pi)
        return (x + gain @ (y - x[:2]), p - gain @ p[:2]), density

    (x, _), densities = jax.lax.scan(step, (jnp.zeros(3), jnp.eye(3)), observations)
    return densities.sum(), x


def gaussian_process(x, y, length, noise):
    k = np.exp(-0.5 * (x[:, None] - x[None, :]) ** 2 / length**2) + noise * np.eye(len(x))
    lower = np.linalg.cholesky(k)
    z = np.linalg.solve(lower, y)
    return -0.5 * z @ z - np.log(np.diag(lower)).sum()


@twin_of(gaussian_process, uniform(0, 4, 6), uniform(-1, 1, 6), 0.8, 0.1)
def _(x, y, length, noise):
    k = jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * jnp.eye(6)
    return -0.5 * (y @ jnp.linalg.solve(k, y) + jnp.linalg.slogdet(k)[1])


@njit
def _logsumexp(a):
    most = a.max()
    return most + np.log(np.exp(a - most).sum())


def hidden_markov(log_transition, log_emission, symbols):
    alpha = log_emission[:, symbols[0]].copy()
    for symbol in symbols[1:]:
        new = np.empty_like(alpha)
        for j in range(alpha.size):
            new[j] = _logsumexp(alpha + log_transition[:, j]) + log_emission[j, symbol]
        alpha = new
    return _logsumexp(alpha)


@twin_of(hidden_markov, uniform(-3, 0, 3, 3), uniform(-2, 0, 3, 4), [0, 3, 1, 1, 2, 0])
def _(log_transition, log_emission, symbols):
    alpha = jnp.exp(log_emission[:, symbols[0]])
    for symbol in symbols[1:]:
        alpha = alpha @ jnp.exp(log_transition) * jnp.exp(log_emission[:, symbol])
    return jnp.log(alpha.sum())


def garch(returns, omega, alpha, beta, nu):
    variance, total = returns.var(), 0.0
    constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(math.pi * nu)
    for r in returns:
        total += constant - 0.5 * math.log(variance)
        total -= (nu + 1) / 2 * math.log1p(r * r / (variance * nu))
        variance = omega + alpha * r * r + beta * variance
    return total


@twin_of(garch, uniform(-2, 2, 20), 0.1, 0.15, 0.8, 6.0)
def _(returns, omega, alpha, beta, nu):
    def step(variance, r):
        return omega + alpha * r**2 + beta * variance, stats.t.logpdf(r, nu, 0, variance**0.5)

    return jax.lax.scan(step, returns.var(), returns)[1].sum()


def american_put(spot, strike, rate, sigma, steps):
    dt = 1.0 / steps
    up = np.exp(sigma * np.sqrt(dt))
    q = (np.exp(rate * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = np.exp(-rate * dt) * (q * values[1:] + (1 - q) * values[:-1])
        values = np.maximum(values, strike - prices)
    return values[0]


@twin_of(american_put, 100.0, 104.0, 0.05, 0.25, steps=8)
def _(spot, strike, rate, sigma, steps):
    move = sigma / steps**0.5
    q = (jnp.exp(rate / steps) - jnp.exp(-move)) / (2 * jnp.sinh(move))
    values = jnp.zeros(steps + 2)
    for n in range(steps, -1, -1):
        held = jnp.exp(-rate / steps) * (q * values[1:] + (1 - q) * values[:-1])
        values = jnp.maximum(held, strike - spot * jnp.exp(move * jnp.arange(-n, n + 1, 2)))
    return values[0]


def expected_shortfall(weights, returns):
    daily = returns @ weights
    wealth = np.cumprod(1 + daily)
    peak, drawdown = wealth[0], 0.0
    for w in wealth:
        peak = max(peak, w)
        drawdown = max(drawdown, 1 - w / peak)
    return -np.sort(daily)[:4].mean(), drawdown, daily.mean() / daily.std()


@twin_of(expected_shortfall, uniform(0.1, 0.5, 3), uniform(-0.1, 0.1, 20, 3))
def _(weights, returns):
    daily = returns @ weights
    wealth = jnp.cumprod(1 + daily)
    drawdown = jnp.max(1 - wealth / jax.lax.cummax(wealth))
    return jax.lax.top_k(-daily, 4)[0].mean(), drawdown, daily.mean() / daily.std()


def time_warping(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + best
    return np.sqrt(cost[-1, -1])


@twin_of(time_warping, uniform(0, 1, 5), uniform(0, 1, 4))
def _(a, b):
    cost = {(-1, -1): 0.0}
    for i, j in np.ndindex(5, 4):
        before = [cost[at] for at in ((i - 1, j), (i, j - 1), (i - 1, j - 1)) if at in cost]
        cost[i, j] = (a[i] - b[j]) ** 2 + jnp.min(jnp.array(before))
    return jnp.sqrt(cost[4, 3])


def sinkhorn(x, y, epsilon):
    cost = ((np.expand_dims(x, 1) - np.expand_dims(y, 0)) ** 2).sum(axis=2)
    kernel = np.exp(-cost / epsilon)
    v = np.ones(len(y))
    for _ in range(10):
        u = 1 / len(x) / np.dot(kernel, v)
        v = 1 / len(y) / np.dot(kernel.T, u)
    return np.sum(np.outer(u, v) * kernel * cost)


@twin_of(sinkhorn, uniform(0, 1, 4, 2), uniform(0, 1, 5, 2), 0.3)
def _(x, y, epsilon):
    def scaled(plan):
        plan = plan / plan.sum(1, keepdims=True) / 4
        return plan / plan.sum(0) / 5

    cost = ((x[:, None] - y) ** 2).sum(2)
    return jnp.vdot(repeated(scaled, jnp.exp(-cost / epsilon), 10), cost)
