"""Small models in NumPy, as their fields write them, each with a twin in jax.numpy.

They are not adapted to what Enzyme can do, so a few are refused.
"""

from . import earth, flows, inference, life, particles, structures
from .model import MODELS, assert_matches_twin

__all__ = [
    "MODELS",
    "assert_matches_twin",
    "earth",
    "flows",
    "inference",
    "life",
    "particles",
    "structures",
]
