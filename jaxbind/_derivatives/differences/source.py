"""Finite differences as a source of an op's derivatives."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from ..._base.array_types import Types
from ..._base.errors import Refusal
from ..._kernels.code import Code, Origin, Ranked
from ..._kernels.definition import Definition
from ..._kernels.python.python_code import PythonCall, PythonCode
from ..._kernels.role import JVP, VJP, Role
from ..._kernels.source import Doubts, Source
from ..._kernels.spec import KernelSpec
from .doubts import Doubt, describe
from .jacobian import SharedJacobians
from .kernel import DifferenceKernel, PartialKernel
from .options import (
    Differences,
    InexactDerivativeWarning,
    bounds_of,
    is_fraction,
    scales_of,
    tolerances,
)
from .packing import Arrays
from .sparse.kept import KeptJacobians
from .sparse.kernel import SparseKernel
from .sparse.pattern import Pattern
from .targets import Runners

_WORSE = 10  # an op warns again of an error that is this many times the last one it warned of


class DifferenceSource(Source):
    """One op's source. It also holds the op's Jacobians, and remembers what it has warned of."""

    name = "finite_differences"

    def __init__(self, option: object, label: str) -> None:
        if option is True or is_fraction(option):
            option = Differences(step=None if option is True else float(option))  # type: ignore[arg-type]
        if not isinstance(option, Differences):
            raise ValueError(
                f"{label}: finite_differences must be True, False, a jaxbind.Differences or a "
                f"relative step between 0 and 1, not {option!r}."
            )
        self.options, self.noise = option, option.noise
        self.jacobians, self._worst_warned = SharedJacobians(), -1.0
        self._listeners: list[Doubts] = []
        self.pattern = None if option.sparsity is None else Pattern(option.sparsity)
        self.sparse_jacobians, self.can_solve = KeptJacobians(), self.pattern is not None

    def code(self, definition: Definition, role: Role, platform: str) -> Code | None:
        if platform != "cpu" or role.order not in (1, 2):
            return None
        if role.order == 2 and self.options.step and not _exact_rules(definition):
            return None
        return _DifferencesCode(definition, self)

    def validate_types(
        self, label: str, spec: KernelSpec, arguments: Types, results: Types
    ) -> None:
        if self.pattern is not None:
            self.pattern.require_shape(label, spec, arguments, results)

    def remedy(self, order: int) -> str:
        if order > 2:
            return "finite_differences stops at the second."
        return (
            "Differences of differences are too inexact with a fixed step: pass "
            "finite_differences=True, or give it a rule for the first order as well."
        )

    def accuracy(self, epsilon: float) -> float:
        searched = 0 if self.options.step else float(tolerances(self.options, np.array(epsilon)))
        return max(epsilon**0.25, searched)

    def bounds(self, spec: KernelSpec) -> tuple[Arrays, Arrays] | None:
        return bounds_of(self.options, spec)

    def scales(self, spec: KernelSpec) -> Arrays | None:
        return scales_of(self.options, spec)

    @contextlib.contextmanager
    def checking(self) -> Iterator[Doubts]:
        """Meanwhile, each doubt goes into this list, and the op does not warn of it."""
        self._listeners.append(heard := [])  # type: ignore[var-annotated]
        try:
            yield heard
        finally:
            self._listeners = [each for each in self._listeners if each is not heard]

    def on_doubt(self, op: Definition, spec: KernelSpec, doubt: Doubt, failure: str) -> None:
        op.activity.count_inexact()
        if self._listeners:
            self._listeners[-1].append(describe(doubt, spec, self.options, failure))
        elif doubt.severity > _WORSE * self._worst_warned:
            detail, remedy = describe(doubt, spec, self.options, failure)
            warnings.warn(f"{op.label}: {detail} {remedy}", InexactDerivativeWarning, stacklevel=1)
            # This is not reached if warnings are errors, so each inexact call then fails.
            self._worst_warned = doubt.severity


def _exact_rules(definition: Definition) -> dict[Role, str]:
    """For each first-order role that another source serves on the host, that source's name."""
    sources = {role: definition.source_of(role) for role in (JVP, VJP)}
    return {
        role: source.name
        for role, source in sources.items()
        if source and not isinstance(source, DifferenceSource)
        if source.code(definition, role, "cpu")
    }


class _DifferencesCode(PythonCode):
    name, takes_all_rows = DifferenceSource.name, True

    def __init__(self, definition: Definition, source: DifferenceSource) -> None:
        self._definition, self._source = definition, source
        self.may_call_jax = definition.may_call_jax()

    def prepare(self, spec: KernelSpec, args: Ranked, out: Ranked, label: str) -> None:
        if spec.partials and self._source.pattern is not None:
            raise ValueError(
                f"{label}: an elementwise op moves all its elements in each call already. Leave "
                "out Differences(sparsity=)."
            )
        for option, read in {
            "each of Differences(bounds=)": bounds_of,
            "Differences(scale=)": scales_of,
        }.items():
            try:
                read(self._source.options, spec)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"{label}: {option} must be a number, or a tree like the arguments that are "
                    f"not fixed: {error}"
                ) from None

    def python_call(self, spec: KernelSpec) -> PythonCall:
        definition, source = self._definition, self._source
        rules = {} if spec.partials else _exact_rules(definition)
        kind: Callable[..., DifferenceKernel] = PartialKernel if spec.partials else DifferenceKernel
        if source.pattern is not None:
            kind = functools.partial(SparseKernel, source.pattern, source.sparse_jacobians)
        on_doubt = functools.partial(source.on_doubt, definition, spec)
        runners = Runners(definition, spec, rules)
        return PythonCall(kind(runners, source.options, on_doubt, source.jacobians))

    def origin(self, spec: KernelSpec) -> Origin:
        raise Refusal("its derivative takes finite differences, which Python computes")
