"""Finite differences as a source of an op's derivatives."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator

import numpy as np

from ..._base.errors import Refusal
from ..._base.trees import leaf_names
from ..._kernels.code import Code, Origin, Ranked
from ..._kernels.definition import Definition
from ..._kernels.python.python_code import PythonCall, PythonCode
from ..._kernels.role import JVP, VJP, Role, ordinal
from ..._kernels.source import Doubts, Source
from ..._kernels.spec import KernelSpec
from .derivative import Doubt
from .kernel import Kernel, PartialKernel, bounds_of
from .options import Differences, InexactDerivativeWarning, is_fraction, tolerances
from .packing import Arrays
from .targets import Runners


class DifferenceSource(Source):
    """One op's source. It also remembers whether the op has warned."""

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
        self._has_warned = False
        self._listeners: list[Doubts] = []

    def code(self, definition: Definition, role: Role, platform: str) -> Code | None:
        if platform != "cpu" or role.order not in (1, 2):
            return None
        if role.order == 2 and self.options.step and not _exact_rules(definition):
            return None
        return _DifferencesCode(definition, self)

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

    @contextlib.contextmanager
    def checking(self) -> Iterator[Doubts]:
        """Meanwhile, each doubt goes into this list, and does not use up the op's one warning."""
        self._listeners.append(heard := [])  # type: ignore[var-annotated]
        try:
            yield heard
        finally:
            self._listeners = [each for each in self._listeners if each is not heard]

    def on_doubt(self, label: str, spec: KernelSpec, doubt: Doubt, failure: str) -> None:
        if self._listeners:
            self._listeners[-1].append(self._describe(spec, doubt, failure))
        elif not self._has_warned:
            detail, remedy = self._describe(spec, doubt, failure)
            warnings.warn(f"{label}: {detail} {remedy}", InexactDerivativeWarning, stacklevel=1)
            self._has_warned = True  # not reached if warnings are errors, so each call then fails

    def _describe(self, spec: KernelSpec, doubt: Doubt, failure: str) -> tuple[str, str]:
        """What is in doubt, and the remedy."""
        name = _argument_names(spec)[doubt.argument] + (
            f"{list(doubt.element)}" if doubt.element else ""
        )
        order = "" if spec.role.order == 1 else f"{ordinal(spec.role.order)} "
        show = functools.partial(np.array2string, threshold=8, separator=", ", max_line_width=200)
        point = ", ".join(map(show, doubt.operands[: min(spec.n_primals, 8)]))
        subject = f"the {order}derivative with respect to {name} at ({point})"
        if not math.isfinite(doubt.error):
            remedy = "Move it into the domain, widen Differences(bounds=), or write the rule."
            return (
                f"{subject} is NaN, since f fails or is not finite on both sides of that point.",
                (self.options.remedy or remedy)
                + (f" A probe failed with: {failure}" if failure else ""),
            )
        if self.options.noise:
            advice = "Make f more accurate and lower noise=, or accept this with rtol="
        else:
            advice = (
                "If f is only accurate to some tolerance, as a solver is, pass "
                "finite_differences=jaxbind.Differences(noise=tolerance)"
            )
        remedy = (
            f"{advice}. At a kink or a jump, or if the slope is lost in rounding, write the rule."
        )
        return (
            f"{subject} is {doubt.slope:.4g} by finite differences, with an estimated error of "
            f"{doubt.error:.1e}.",
            self.options.remedy or remedy,
        )


def _argument_names(spec: KernelSpec) -> list[str]:
    if spec.argument_tree is None:
        return [f"args[{i}]" for i in range(spec.n_primals)]
    return leaf_names(spec.argument_tree, "args")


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
        try:
            bounds_of(self._source.options, spec)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{label}: each of Differences(bounds=) must be a number, or a tree like the "
                f"arguments that are not fixed: {error}"
            ) from None

    def python_call(self, spec: KernelSpec) -> PythonCall:
        definition, source = self._definition, self._source
        rules = {} if spec.partials else _exact_rules(definition)
        kind = PartialKernel if spec.partials else Kernel
        on_doubt = functools.partial(source.on_doubt, definition.label, spec)
        return PythonCall(kind(Runners(definition, spec, rules), source.options, on_doubt))

    def origin(self, spec: KernelSpec) -> Origin:
        raise Refusal("its derivative takes finite differences, which Python computes")
