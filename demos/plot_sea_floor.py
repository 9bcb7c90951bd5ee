"""
The sea floor from its waves: a gradient of NumPy loops
=======================================================

Long waves travel more slowly over shallow water, so pictures of the surface tell what lies below.
The model, ``demos/shallow_water.py``, is NumPy with loops, branches and in-place updates. Numba
compiles it, and Enzyme differentiates it with respect to all 10,000 depths at once.
"""

# test: enzyme
import inspect

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
import shallow_water

import jaxbind

jax.config.update("jax_enable_x64", True)

# %%
# Bind the model
# --------------
# It returns ten pictures of the surface. The surface at the start is known, so it is fixed.

print(inspect.getsource(shallow_water.waves))
waves = jaxbind.bind(
    jaxbind.native.numba(shallow_water.waves),
    out=lambda depth, start: jax.ShapeDtypeStruct((10, *depth.shape), depth.dtype),
    fixed=1,
    autodiff="enzyme",
)

# %%
# Observe
# -------
# The waves are about a metre high, and each picture has an error of a millimetre.

truth, start = shallow_water.sea_floor(), shallow_water.swell()
observed = waves(truth, start)
observed += 1e-3 * np.random.default_rng(0).normal(size=observed.shape)

# %%
# Fit the depths
# --------------
# The fit starts from a flat floor. A small penalty on roughness keeps the noise out.


@jax.jit
@jax.value_and_grad
def misfit(depths):
    depth = depths.reshape(truth.shape)
    roughness = sum(jnp.sum(jnp.diff(depth, axis=axis) ** 2) for axis in (0, 1))
    return jnp.sum((waves(depth, start) - observed) ** 2) + 1e-6 * roughness


flat = np.full(truth.size, 200.0)
fit = scipy.optimize.minimize(misfit, flat, jac=True, method="L-BFGS-B", options={"maxiter": 150})
found = fit.x.reshape(truth.shape)

before, after = (np.sqrt(np.mean((guess - truth) ** 2)) for guess in (200, found))
print(f"{fit.nfev} gradients took the error of the depths from {before:.1f} m to {after:.2f} m.")
assert after < before / 20

# %%
# Draw it
# -------

figure, panels = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
image = panels[0].imshow(observed[-1], origin="lower", cmap="RdBu_r", vmin=-3, vmax=3)
figure.colorbar(image, label="height (m)")
for panel, depth in zip(panels[1:], (truth, found)):
    image = panel.imshow(depth, origin="lower", cmap="YlGnBu", vmin=110, vmax=250)
figure.colorbar(image, label="depth (m)")
for panel, title in zip(panels, ("The last picture", "The true floor", "The floor that was found")):
    panel.set(title=title, xticks=[], yticks=[])
plt.show()

# %%
# .. image:: /_static/sea_floor.png

# sphinx_gallery_thumbnail_path = "_static/sea_floor.png"
