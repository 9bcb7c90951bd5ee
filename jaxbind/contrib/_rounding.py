"""A model of what rounding to single precision has done to an argument.

An array that is float32 when it reaches a binding has lost its other digits, perhaps on its way
into `jax.jit`. A binding tries plausible values of the lost digits. If they decide its result, it
fails instead of returning that result.
"""

import numpy as np

# The largest relative change of a result that the lost digits may cause.
MAX_CHANGE = 0.05
SINGLE_ROUNDING = 2.0**-24
REMEDY = (
    "Keep them in double precision: turn on jax_enable_x64, or pass NumPy or SciPy constants "
    "directly, and not as arguments of jit, vmap or grad."
)

# Multipliers of a hash function. Each turns a mantissa into the pseudo-random error of one trial.
_MULTIPLIERS = np.array(
    [0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F, 0x165667B1, 0x7FEB352D], np.uint32
)


def is_single(dtype: np.dtype) -> bool:
    return dtype in (np.float32, np.complex64)


def as_single(x: np.ndarray) -> np.ndarray:
    return x.astype(np.complex64 if np.iscomplexobj(x) else np.float32, copy=False)


def rounding_errors(x: np.ndarray) -> np.ndarray:
    """A few trials of the errors of single-precision `x`, along a new first axis.

    A worst-case bound would refuse many good problems, so this imitates real rounding. Numbers with
    equal mantissas, such as c and -2 c in a stencil, get equal relative errors. A number whose
    last 8 bits are zero, such as 6 or 0.25, is taken to be exact.
    """
    if np.iscomplexobj(x):
        return rounding_errors(x.real) + 1j * rounding_errors(x.imag)
    mantissas = x.view(np.uint32) & np.uint32(2**23 - 1)
    hashes = np.multiply.outer(_MULTIPLIERS, mantissas)
    hashes = (hashes ^ (hashes >> 15)) * _MULTIPLIERS[0]
    fractions = hashes.view(np.int32) / 2**31
    return np.where(mantissas & 0xFF, fractions * SINGLE_ROUNDING * x, 0)
