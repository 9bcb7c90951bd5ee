"""What `check` found, and how it reads."""

import dataclasses
import decimal
import textwrap
from typing import NamedTuple


class Finding(NamedTuple):
    """A test that failed. `error` is relative, and NaN where nothing could be measured."""

    name: str
    subject: str
    error: float
    detail: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.name}: {self.subject}\n" + textwrap.indent(
            f"{self.detail}\nFix: {self.remedy}", "    "
        )


class _Outcome(NamedTuple):
    name: str
    subject: str
    error: float


class Passed(_Outcome):
    """A test that passed. `sensitivity` is the relative mistake that it would have detected."""

    sensitivity: float

    def __str__(self) -> str:
        figures = f"error {self.error:.1e}, would see {self.sensitivity:.0e}"
        return f"{self.name}: {self.subject} ({figures})"


class Skipped(NamedTuple):
    name: str
    subject: str
    reason: str


@dataclasses.dataclass(repr=False)
class Report:
    """The outcome of `jaxbind.check`. Print it."""

    findings: list[Finding] = dataclasses.field(default_factory=list)
    passed: list[Passed] = dataclasses.field(default_factory=list)
    skipped: list[Skipped] = dataclasses.field(default_factory=list)

    def __repr__(self) -> str:
        lines = [
            f"jaxbind.check: {len(self.findings)} failed, {len(self.passed)} passed, "
            f"{len(self.skipped)} skipped",
            *(f"FAILED   {finding}" for finding in self.findings),
            *(f"passed   {each}" for each in self.passed),
            *(f"skipped  {name}: {of} ({reason})" for name, of, reason in self.skipped),
        ]
        return "\n".join(lines)


class CheckError(AssertionError):
    """`jaxbind.check` found a fault. `findings` lists the faults, and `report` holds the rest.

    Example:
        >>> op = jaxbind.bind(np.sin, vjp=lambda args, out, w: (-np.cos(args[0]) * w,))
        >>> try:
        ...     jaxbind.check(op, jnp.array([0.3, 1.1]))
        ... except jaxbind.CheckError as error:
        ...     print(error.findings[0].name)
        wrong vjp
    """

    __module__ = "jaxbind"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report, self.findings = report, report.findings


@dataclasses.dataclass(frozen=True)
class Log:
    """Writes about one subject into a report."""

    report: Report
    subject: str

    def passed(self, name: str, error: float, sensitivity: float) -> None:
        entry = Passed(name, self.subject, float(error))
        entry.sensitivity = _rounded_up(sensitivity)
        self.report.passed.append(entry)

    def skipped(self, name: str, reason: object) -> None:
        entry = Skipped(name, self.subject, str(reason).strip().partition("\n")[0])
        if entry not in self.report.skipped:
            self.report.skipped.append(entry)

    def failed(self, name: str, error: float, detail: str, remedy: str) -> None:
        if 0 < error < 1e-2:
            remedy += f" If the code is only meant to be this accurate, pass rtol={10 * error:.0e}."
        self.report.findings.append(Finding(name, self.subject, float(error), detail, remedy))


def _rounded_up(value: float) -> float:
    """Rounds up to one significant digit."""
    return float(decimal.Context(1, decimal.ROUND_CEILING).create_decimal(f"{value:.3g}"))
