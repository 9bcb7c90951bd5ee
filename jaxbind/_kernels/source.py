"""The one interface to whatever supplies an op's derivatives."""

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.array_types import Types
from .code import Code
from .role import Role
from .spec import GIVEN, KernelSpec

Doubts = list[tuple[str, str]]  # for each inexact derivative, what is in doubt and the remedy


class Source(abc.ABC):
    """Supplies the code of one op's derivatives. Only `code` has no default.

    The `definition` that its methods get is that op's `Definition`.

    Attributes:
        name: Stands in jaxprs and in exported programs, so it never changes.
        noise: The relative accuracy of `f`, if the user has told the source.
        keeps_token: The code from `adapt` returns a token as its one residual (see objects.py).
        can_solve: It keeps the Jacobian at a point as a matrix, and its first-order code also
            serves a spec with `unknowns`.
    """

    name: str
    noise: float | None = None
    keeps_token = False
    can_solve = False

    @abc.abstractmethod
    def code(self, definition: Any, role: Role, platform: str) -> Code | None:
        """The code for this role on `"cpu"` or `"cuda"`, or None if the source has none."""

    def adapt(self, f: Callable[..., Any]) -> Code | None:
        """The code of the Python function `f`, if it must run in a special way for this source."""
        return None

    def validate(self, definition: Any) -> None:  # noqa: B027
        """Raises if the source cannot serve this op. It is called when the op is made."""

    def validate_types(  # noqa: B027
        self, label: str, spec: KernelSpec, arguments: Types, results: Types
    ) -> None:
        """Raises, while JAX traces a call, if the source cannot serve these types."""

    def batching(self, definition: Any, role: Role, usual: Any) -> Any:
        """The `Strategy` by which its code gets the rows of a `vmap`. `usual` is that of `f`."""
        return usual

    def remedy(self, order: int) -> str | None:
        """A sentence on why it has no derivative of this order, if it has the lower ones."""
        return None

    def accuracy(self, epsilon: float) -> float | None:
        """The relative error that `check` must allow at this machine epsilon. None if exact."""
        return None

    def bounds(self, spec: KernelSpec) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]] | None:
        """For each argument, the range in which `check` may call `f`, if the user has told it."""
        return None

    def scales(self, spec: KernelSpec) -> Sequence[np.ndarray] | None:
        """For each argument, the typical size that sets the steps of `check`, if it is known."""
        return None

    def checking(self) -> contextlib.AbstractContextManager[Doubts]:
        """Entered while `check` runs. What the source would warn of goes into the list instead."""
        return contextlib.nullcontext([])


class GivenRules(Source):
    """The functions that the user passed. It is every op's first source."""

    name = GIVEN

    def code(self, definition: Any, role: Role, platform: str) -> Code | None:
        return definition.given.get(role, {}).get(platform)
