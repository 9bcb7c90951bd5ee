"""The errors that layers pass to each other, before one of them knows whose fault it is."""


class Refusal(Exception):
    """Why something cannot be done. Whoever catches it puts the op or the kwarg in front."""


class TracedValueError(Refusal):
    """A value that must be static is traced by JAX."""
