"""Errors that a lower layer raises, and to which a higher one adds the op's or kwarg's name."""

from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class Refusal(Exception):
    """Why something cannot be done. Whoever catches it puts the op or the kwarg in front."""


class TracedValueError(Refusal):
    """A value that must be static is traced by JAX."""


class FailedCallWarning(RuntimeWarning):
    """An op with `on_error="nan"` has had its first failure.

    The message has the row, its arguments and the traceback. Later failures are silent.

    Example:
        >>> warnings.simplefilter("ignore", jaxbind.FailedCallWarning)
    """


def ends_the_call(error: E) -> E:
    """Marks a broken contract, such as a wrong shape: it is never turned into a row of NaN."""
    error._ends_the_call = True  # type: ignore[attr-defined]
    return error


def is_whole_message(error: E) -> E:
    """Marks an error whose text names its row already. The extension adds only the op's label."""
    error._is_whole_message = True  # type: ignore[attr-defined]
    return error
