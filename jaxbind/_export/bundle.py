"""Bundles: programs that run without Python. docs/bundle-format.md describes the file."""

import os
from collections.abc import Callable
from typing import Any

from .archive import Archive
from .flat_function import FlatFunction
from .program import lower


def export(fn: Callable[..., Any], /, *example_args: Any, path: str | os.PathLike[str]) -> None:
    """Write `fn` and its native kernels to one file, which runs from C, Dart or the JVM.

    The bundle's inputs are the leaves of `example_args`, and its outputs are those of the result.

    Args:
        fn: Anything that `jax.jit` takes, such as a `jax.grad` or a `jax.vmap`. Arrays that it
            closes over are stored in the bundle.
        example_args: Pytrees of arrays or of `jax.ShapeDtypeStruct`. Their shapes and dtypes are
            the only ones that the bundle accepts.
        path: The file to write. It is replaced at once, and left alone if the export fails.

    Raises:
        ValueError: If the program needs Python, or a custom call that the runtime lacks.

    Example:
        >>> jaxbind.export(jax.grad(jnp.sin), 0.0, path="cosine.jaxbind")
    """
    destination = os.fspath(path)
    function = FlatFunction(fn, example_args)
    program, kernels = lower(function)
    archive = Archive()
    manifest = {
        "format": 1,
        "inputs": function.inputs,
        "outputs": function.outputs,
        "program": archive.add("program", program, ".mlirbc"),
        **kernels.store(archive),
    }
    # A runtime that knows only format 1 would ignore the new field, and crash on an older CPU.
    if features := kernels.cpu_features():
        manifest |= {"format": 2, "cpu_features": features}
    archive.write(destination, manifest)
