"""Turn a NumPy function of one row into a host and an abstract function that obey `batch_axes`.

`batch_axes` does not say which `vmap` an axis belongs to when two of them batch different
arguments. So tests make each `vmap` longer than those inside it, and the length tells them apart.
Even outputs get their batch axes at the end and odd ones at the front, so that nothing can assume
either.
"""

import numpy as np

import jaxbind


def host_function(function):
    def host(out, args, kwargs_dump):
        batch_axes = jaxbind.load_kwargs(kwargs_dump).get("batch_axes") or [()] * len(args)
        lengths = _vmap_lengths(args, batch_axes)
        for index in np.ndindex(*lengths):
            row_of = dict(zip(lengths, index, strict=True))
            rows = [_row(a, axes, row_of) for a, axes in zip(args, batch_axes, strict=True)]
            for i, (array, value) in enumerate(zip(out, function(*rows), strict=True)):
                array[(*index[::-1], ...) if i % 2 else (..., *index)] = value

    return host


def abstract_function(function, n_args=None):
    """`n_args` drops the tangents that may follow the arguments of a nonlinear op."""

    def abstract(*args, batch_axes=None):
        batch_axes = batch_axes or [()] * len(args)
        lengths = _vmap_lengths(args, batch_axes)
        rows = [
            np.ones([n for axis, n in enumerate(a.shape) if axis not in axes], a.dtype)
            for a, axes in zip(args, batch_axes, strict=True)
        ]
        results = []
        for i, value in enumerate(function(*rows[:n_args])):
            shape = (*lengths[::-1], *value.shape) if i % 2 else (*value.shape, *lengths)
            axis = 0 if i % 2 else len(shape) - 1
            results.append((shape, value.dtype, axis if lengths else None))
        return tuple(results)

    return abstract


def _vmap_lengths(args, batch_axes):
    """The length of each `vmap`, the latest last."""
    found = set()
    for a, axes in zip(args, batch_axes, strict=True):
        lengths = [a.shape[axis] for axis in axes]
        assert lengths == sorted(set(lengths)), f"{axes} of {a.shape}: the latest must be last"
        found.update(lengths)
    return sorted(found)


def _row(array, axes, row_of):
    return array[tuple(row_of[n] if i in axes else slice(None) for i, n in enumerate(array.shape))]
