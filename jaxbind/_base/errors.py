"""The errors that layers pass to each other, before one of them knows whose fault it is."""

from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class Refusal(Exception):
    """Why something cannot be done. Whoever catches it puts the op or the kwarg in front."""


class TracedValueError(Refusal):
    """A value that must be static is traced by JAX."""


def ends_the_call(error: E) -> E:
    """Marks a broken contract, such as a wrong shape: it is never turned into a row of NaN."""
    error._ends_the_call = True  # type: ignore[attr-defined]
    return error
