"""`autodiff="enzyme"`: derivatives that are generated from the source code of `f`."""

import contextlib
from typing import Protocol, runtime_checkable

from .._kernels.code import Code
from .._kernels.definition import Definition
from .._kernels.role import F, Role
from .._kernels.source import Doubts, Source


class GeneratedCode(Code):
    """The code of every derivative of one `f`."""

    verified: set[object]  # the signatures that have passed the test of their first call


@runtime_checkable
class HasSourceCode(Protocol):
    def generated_derivatives(self) -> GeneratedCode | None: ...


class Enzyme(Source):
    name = "enzyme"
    _code: GeneratedCode

    def validate(self, definition: Definition) -> None:
        f = definition.given[F].get("cpu")
        if not (isinstance(f, HasSourceCode) and (code := f.generated_derivatives())):
            raise TypeError(
                f'{definition.label}: autodiff="enzyme" needs the source of f. Make f with '
                "jaxbind.native.routine or jaxbind.native.numba."
            )
        self._code = code

    def code(self, definition: Definition, role: Role, platform: str) -> Code | None:
        return self._code if platform == "cpu" and role.order in (1, 2) else None

    def remedy(self, order: int) -> str:
        return 'autodiff="enzyme" stops at the second.'

    def checking(self) -> contextlib.AbstractContextManager[Doubts]:
        self._code.verified.clear()  # so that it is tested again, at the example
        return super().checking()
