"""Long waves over an uneven sea floor, in plain NumPy loops."""

import numpy as np

GRAVITY = 9.81


def waves(depth, start, dx=1000.0, dt=10.0, frames=10, steps_per_frame=20):
    """Solves the shallow-water equations in a closed basin, and returns pictures of its surface.

    The grid is staggered: the velocities `u` and `v` lie on the faces between the cells.
    """
    ny, nx = depth.shape
    height = start.copy()
    u, flux_x = np.zeros((ny, nx + 1)), np.zeros((ny, nx + 1))
    v, flux_y = np.zeros((ny + 1, nx)), np.zeros((ny + 1, nx))
    pictures = np.empty((frames, ny, nx))
    for frame in range(frames):
        for _ in range(steps_per_frame):
            for j in range(ny):
                for i in range(1, nx):
                    u[j, i] -= GRAVITY * dt / dx * (height[j, i] - height[j, i - 1])
                    upstream = height[j, i - 1] if u[j, i] > 0 else height[j, i]
                    flux_x[j, i] = u[j, i] * (0.5 * (depth[j, i - 1] + depth[j, i]) + upstream)
            for j in range(1, ny):
                for i in range(nx):
                    v[j, i] -= GRAVITY * dt / dx * (height[j, i] - height[j - 1, i])
                    upstream = height[j - 1, i] if v[j, i] > 0 else height[j, i]
                    flux_y[j, i] = v[j, i] * (0.5 * (depth[j - 1, i] + depth[j, i]) + upstream)
            for j in range(ny):
                for i in range(nx):
                    outflow = flux_x[j, i + 1] - flux_x[j, i] + flux_y[j + 1, i] - flux_y[j, i]
                    height[j, i] -= dt / dx * outflow
        pictures[frame] = height
    return pictures


def sea_floor(n=100):
    """The depth in metres, with a ridge, a seamount and a trench."""
    y, x = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    ridge = 60 * np.exp(-(((y - 0.3 - 0.1 * np.sin(7 * x)) / 0.05) ** 2))
    seamount = 90 * np.exp(-((x - 0.7) ** 2 + (y - 0.72) ** 2) / 0.08**2)
    trench = 50 * np.exp(-(((x - 0.25) / 0.04) ** 2) - ((y - 0.7) / 0.15) ** 2)
    return 200 - ridge - seamount + trench


def swell(n=100):
    """The surface at the start, in metres."""
    y, x = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    return np.cos(5 * np.pi * x) + np.cos(4 * np.pi * y) + np.cos(3 * np.pi * x) * np.cos(np.pi * y)
