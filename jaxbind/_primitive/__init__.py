"""What JAX sees: one primitive. Importing this package gives it its rules for transformations."""

from . import autodiff, evaluation

evaluation.register()
autodiff.register()
