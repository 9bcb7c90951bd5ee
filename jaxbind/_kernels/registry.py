"""The keys by which compiled code finds its kernels.

A key is never an address, so the compilation cache can hit in another process; XLA then asks that
process for its own kernel. An exported program's key is JSON that spells out the whole spec.
"""

import dataclasses
import hashlib
import itertools
import json
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _extension
from .._base import static_json
from .._base.array_types import DTYPE_CODES
from .._base.kwargs import FrozenKwargs
from .._base.static import Frozen, Refusal
from .definition import Definition, latest_named
from .layout import encode_layout

EXPORT_FORMAT = 1

BatchAxes = tuple[tuple[int, ...], ...]


@dataclasses.dataclass(frozen=True)
class KernelSpec:
    """All that a definition needs to build a kernel. It holds no shapes: they may be symbolic."""

    role: str
    kwargs: FrozenKwargs
    n_primals: int
    n_results: int = 0  # the remaining operands are tangents or cotangents
    structure: Frozen = ("none", None)  # the definition's own, such as its pytrees
    batch_axes: BatchAxes | None = None
    needed: tuple[bool, ...] = ()  # empty if every result is
    elementwise: bool = False  # rows are single elements, which a native kernel takes in runs
    on_device: bool = False  # for the role's CUDA kernel, not its host kernel

    def to_json(self, *, portable: bool) -> dict[str, Any]:
        kwargs = []
        for name, value in self.kwargs:
            try:
                kwargs.append((name, static_json.encode(value, portable=portable)))
            except Refusal as refusal:
                raise Refusal(f"has the kwarg {name!r}, which {refusal}") from None
        structure = static_json.encode(self.structure, portable=portable)
        return vars(self) | {"kwargs": kwargs, "structure": structure}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "KernelSpec":
        return cls(
            fields["role"],
            tuple((name, static_json.decode(value)) for name, value in fields["kwargs"]),
            fields["n_primals"],
            fields["n_results"],
            static_json.decode(fields["structure"]),
            fields["batch_axes"] and tuple(map(tuple, fields["batch_axes"])),
            tuple(fields["needed"]),
            fields["elementwise"],
            fields["on_device"],
        )


class RegisteredKernel:
    """A spec of one definition. Its key finds it for as long as it is alive."""

    def __init__(self, definition: Definition, spec: KernelSpec, key: str) -> None:
        self.definition, self.spec, self.key = definition, spec, key
        # Weak, because Python's collector cannot see a cycle that passes through the extension.
        self._built: _extension.WeakKernel | None = None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # `serialize_executable` pickles what keeps a site alive. The key is all that can travel.
        return (str, (self.key,))

    def kernel(self) -> _extension.Kernel:
        kernel = self._built.get() if self._built else None
        if kernel is None:
            kernel = self.definition.build(self.spec)
            self._built = _extension.WeakKernel(kernel)
        return kernel


_sites: weakref.WeakValueDictionary[str, RegisteredKernel] = weakref.WeakValueDictionary()
_adding = threading.RLock()


def register(definition: Definition, spec: KernelSpec) -> RegisteredKernel:
    described = json.dumps(spec.to_json(portable=False))
    digest = hashlib.sha256(described.encode()).hexdigest()[:16]
    stem = f"{definition.name!a}#{definition.ordinal} {spec.role} {digest}"
    with _adding:
        # Requests that differ only in opaque objects share a digest.
        for count in itertools.count():
            key = f"{stem}.{count}"
            site = _sites.setdefault(key, RegisteredKernel(definition, spec, key))
            if site.spec == spec:
                break
    return site


def exported_key(definition: Definition, spec: KernelSpec) -> str:
    if not definition.is_named:
        raise ValueError(
            f"{definition.label} cannot be exported, since another process could not find it. Give "
            'it a name, as in name="mylib.solve", and define it there under the same name.'
        )
    try:
        fields = spec.to_json(portable=True)
    except Refusal as refusal:
        raise ValueError(f"{definition.label} cannot be exported: its call {refusal}") from None
    return json.dumps({"format": EXPORT_FORMAT, "name": definition.name, **fields})


def find_kernel(key: str) -> _extension.Kernel | str:
    """Called by the extension when XLA builds an executable. A string says what went wrong."""
    if key.startswith("{"):
        return _find_exported(json.loads(key))
    if (site := _sites.get(key)) is None:
        return (
            f"jaxbind has no kernel {key} in this process. To run a program in another process, "
            "give its ops a name= and use jax.export."
        )
    try:
        return site.kernel()
    except Refusal as refusal:
        return f"{site.definition.label} {refusal}"


def _find_exported(fields: dict[str, Any]) -> _extension.Kernel | str:
    if fields["format"] > EXPORT_FORMAT:
        return "This program was exported with a newer jaxbind. Upgrade jaxbind."
    name = fields["name"]
    if (definition := latest_named.get(name)) is None:
        return (
            f"This exported program calls the jaxbind op {name!r}, which this process has not "
            f"defined. Define it with name={name!r} before the program is called."
        )
    try:
        return definition.build(KernelSpec.from_json(fields))
    except Refusal as refusal:
        return f"The exported call of {definition.label} {refusal}"


def invoke(
    kernel: _extension.Kernel,
    args: Sequence[np.ndarray],
    out: Sequence[np.ndarray],
    layout: Sequence[int] = (),
) -> None:
    """Runs a kernel outside XLA, by default as one row. Raises RuntimeError if it fails."""
    arrays = [*(np.require(arg, requirements=("C", "A")) for arg in args), *out]
    layout = layout or encode_layout(0, [(array.dtype, range(array.ndim)) for array in arrays])
    coded = [(DTYPE_CODES[array.dtype], array) for array in arrays]
    _extension.invoke(kernel, layout, len(args), coded)
