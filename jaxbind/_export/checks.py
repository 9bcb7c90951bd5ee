"""Bound ops in `jax.export`."""

import jax

from .._lowering.custom_call import PARTITIONED_TARGET, TARGET


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """What `jax.export.export(..., disabled_checks=...)` needs for a program with bound ops.

    The ops need a `name=`, and the process that calls the program must define the same names.

    Returns:
        A list of `jax.export.DisabledSafetyCheck`.

    Example:
        >>> sine = jaxbind.bind(np.sin, name="sine")
        >>> export = jax.export.export(jax.jit(sine), disabled_checks=jaxbind.export_checks())
        >>> print(export(0.0).call(0.0))
        0.0
    """
    return [jax.export.DisabledSafetyCheck.custom_call(t) for t in (TARGET, PARTITIONED_TARGET)]
