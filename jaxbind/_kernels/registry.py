"""The keys by which compiled code finds its kernels.

Lowering writes a key into the custom call, and XLA hands it back when it compiles. A key is never
an address, so the compilation cache can hit in another process, which then builds its own kernel.
An exported program's key is JSON that spells out the whole spec.
"""

import hashlib
import itertools
import json
import threading
import weakref
from typing import Any

from .. import _extension
from .._base.errors import Refusal
from . import stored_key
from .definition import Definition, latest_named
from .spec import KernelSpec


class RegisteredKernel:
    """A spec of one definition. Its key finds it for as long as it is alive."""

    def __init__(self, definition: Definition, spec: KernelSpec, key: str) -> None:
        self.definition, self.spec, self.key = definition, spec, key
        # Weak, because Python's collector cannot see a cycle that passes through the extension.
        self._built: _extension.WeakKernel | None = None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        # `serialize_executable` pickles the objects that a program keeps alive, and so this one.
        # Its code may not be picklable, so only its key is written.
        return (str, (self.key,))

    def kernel(self) -> _extension.Kernel:
        kernel = self._built.get() if self._built else None
        if kernel is None:
            kernel = self.definition.build_for_program(self.spec)
            self._built = _extension.WeakKernel(kernel)
        return kernel


_registered: weakref.WeakValueDictionary[str, RegisteredKernel] = weakref.WeakValueDictionary()
_adding = threading.RLock()


def register(definition: Definition, spec: KernelSpec) -> RegisteredKernel:
    described = json.dumps(stored_key.encode(spec, portable=False))
    digest = hashlib.sha256(described.encode()).hexdigest()[:16]
    stem = f"{definition.name!a}#{definition.ordinal} {spec.title} {digest}"
    if spec.blocks_caller:
        # JAX writes no such program to its persistent cache, but it does look for one there. It
        # must not find the same program as it was compiled to run in the background.
        stem += " blocking"
    with _adding:
        # Specs that differ only in opaque objects share a digest.
        for count in itertools.count():
            key = f"{stem}.{count}"
            entry = _registered.setdefault(key, RegisteredKernel(definition, spec, key))
            if entry.spec == spec:
                break
    return entry


def exported_key(definition: Definition, spec: KernelSpec) -> str:
    if not definition.is_named:
        raise ValueError(
            f"{definition.label} cannot be exported, since another process could not find it. Give "
            'it a name, as in name="mylib.solve", and define it there under the same name.'
        )
    try:
        fields = stored_key.encode(spec, portable=True)
    except Refusal as refusal:
        raise ValueError(f"{definition.label} cannot be exported: its call {refusal}") from None
    return json.dumps({"format": stored_key.FORMAT, "name": definition.name, **fields})


def find_kernel(key: str) -> _extension.Kernel | str:
    """Called by the extension when XLA builds an executable. A string says what went wrong."""
    if key.startswith("{"):
        return _find_exported(json.loads(key))
    if (entry := _registered.get(key)) is None:
        return (
            f"jaxbind has no kernel {key} in this process. To run a program in another process, "
            "give its ops a name= and use jax.export."
        )
    try:
        return entry.kernel()
    except Refusal as refusal:
        return f"{entry.definition.label} {refusal}"


def _find_exported(fields: dict[str, Any]) -> _extension.Kernel | str:
    if fields["format"] > stored_key.FORMAT:
        return "This program was exported with a newer jaxbind. Upgrade jaxbind."
    name = fields["name"]
    if (definition := latest_named.get(name)) is None:
        return (
            f"This exported program calls the jaxbind op {name!r}, which this process has not "
            f"defined. Define it with name={name!r} before the program is called."
        )
    try:
        return definition.build_for_program(stored_key.decode(fields))
    except Refusal as refusal:
        return f"The exported call of {definition.label} {refusal}"
