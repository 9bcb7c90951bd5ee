"""The docstrings of the Fourier, cosine and sine transforms, which share their arguments."""

import inspect
from collections.abc import Callable
from typing import Any

_TRANSFORMS = {
    "fft": "Fourier transform",
    "rfft": "Fourier transform of a real array",
    "dct": "cosine transform",
    "dst": "sine transform",
}
_ARGUMENTS = {
    "x": "The array.",
    "type": "1, 2, 3 or 4.",
    "n": "The signal's length. The array is cut or padded with zeros to suit it.",
    "s": "The signal's length along each axis. The array is cut or padded with zeros to suit them.",
    "axis": "The axis to transform.",
    "axes": "The axes to transform. By default the last `len(s)`, or all.",
    "norm": '"backward" (the default), "ortho" or "forward".',
    "overwrite_x": "No effect.",
    "workers": "The threads that SciPy may use. `scipy.fft.set_workers` has no effect here.",
    "orthogonalize": 'By default, whether `norm` is "ortho". As in SciPy, only for a real `x`.',
    "plan": "Must be None.",
}
_TEMPLATE = """`scipy.fft.{name}`: the {what}, with derivatives of any order.

Args:
{arguments}

Returns:
    The transform, in the precision of `x`.

Raises:
    TypeError: If JAX traces an argument other than `x`{complex_x}.
    ValueError: For a length, an axis or an option that SciPy refuses.

Example:
    >>> print(i{forward}({forward}(jnp.arange(1.0, 5.0))).real.round(3))
    [1. 2. 3. 4.]
"""


def docstring(function: Callable[..., Any]) -> str:
    name, parameters = function.__name__, inspect.signature(function).parameters
    forward = name.removeprefix("i")
    return _TEMPLATE.format(
        name=name,
        forward=forward,
        what=_TRANSFORMS[name.removesuffix("n")] if name == forward else f"inverse of `{forward}`",
        arguments="\n".join(f"    {each}: {_ARGUMENTS[each]}" for each in parameters),
        complex_x=", or `x` is complex" if name.startswith("r") else "",
    )
