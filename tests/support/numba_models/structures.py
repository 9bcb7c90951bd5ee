"""Engineering: structures, circuits and control."""

import jax
import jax.numpy as jnp
import numpy as np

from .model import twin_of, uniform


def truss(nodes, areas, bars, load):
    stiffness = np.zeros((nodes.size, nodes.size))
    for e in range(len(bars)):
        i, j = bars[e]
        d = nodes[j] - nodes[i]
        length = np.hypot(d[0], d[1])
        direction = np.hstack((-d, d)) / length
        local = areas[e] / length * np.outer(direction, direction)
        dofs = np.array([2 * i, 2 * i + 1, 2 * j, 2 * j + 1])
        for a in range(4):
            for b in range(4):
                stiffness[dofs[a], dofs[b]] += local[a, b]
    return np.linalg.solve(stiffness[4:, 4:], load)


@twin_of(
    truss,
    [[0.1, 0.1], [0.2, 1.0], [1.0, 0.2], [1.1, 1.2]],
    uniform(1, 2, 5),
    [[0, 2], [1, 3], [2, 3], [0, 3], [1, 2]],
    [0.1, -1.0, 0.3, -0.2],
)
def _(nodes, areas, bars, load):
    d = nodes[bars[:, 1]] - nodes[bars[:, 0]]

    def energy(free):
        u = jnp.pad(free, (4, 0)).reshape(4, 2)
        stretch = ((u[bars[:, 1]] - u[bars[:, 0]]) * d).sum(1)
        return (areas * stretch**2 / jnp.linalg.norm(d, axis=1) ** 3).sum() / 2

    return jnp.linalg.solve(jax.hessian(energy)(jnp.zeros(4)), load)


def resistor_network(conductance, columns, row_starts, current):
    x = np.zeros_like(current)
    r = current.copy()
    p, rr = r.copy(), r @ r
    for _ in range(50):
        ap = np.zeros_like(p)
        for i in range(len(p)):
            for k in range(row_starts[i], row_starts[i + 1]):
                j = columns[k]
                ap[i] += conductance[min(i, j)] * (p[i] - p[j])
            ap[i] += p[i]
        alpha = rr / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        rr, before = r @ r, rr
        if rr < 1e-26:
            break
        p = r + rr / before * p
    return x


@twin_of(resistor_network, uniform(1, 3, 3), [1, 0, 2, 1, 3, 2], [0, 1, 3, 5, 6], uniform(-1, 1, 4))
def _(conductance, columns, row_starts, current):
    incidence = jnp.diff(jnp.eye(4), axis=0)
    return jnp.linalg.solve(jnp.eye(4) + incidence.T * conductance @ incidence, current)


def pid_control(gains, setpoint, response, limit=1.5):
    kp, ki, kd = gains[0], gains[1], gains[2]
    y = velocity = integral = 0.0
    for t in range(setpoint.size):
        error = setpoint[t] - y
        u = kp * error + ki * integral - kd * velocity
        if abs(u) < limit:
            integral += 0.1 * error
        else:
            u = np.copysign(limit, u)
        velocity += 0.1 * (u - np.tanh(velocity))
        y += 0.1 * velocity
        response[t] = y


@twin_of(pid_control, [3.0, 0.8, 0.9], uniform(0.8, 1.2, 25))
def _(gains, setpoint):
    def step(state, target):
        y, velocity, integral = state
        u = gains @ jnp.array([target - y, integral, -velocity])
        integral += jnp.where(jnp.abs(u) < 1.5, 0.1 * (target - y), 0)
        velocity += 0.1 * (jnp.clip(u, -1.5, 1.5) - jnp.tanh(velocity))
        return (y + 0.1 * velocity, velocity, integral), y + 0.1 * velocity

    return jax.lax.scan(step, (0.0, 0.0, 0.0), setpoint)[1]
