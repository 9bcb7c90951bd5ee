"""What a piece of code computes for an op: the function, its transpose, or a derivative."""

from typing import NamedTuple

RESULTS = -1
ARGUMENTS = -2


class Role(NamedTuple):
    """One side of the form <w, D^k f(x)[v_1, ..., v_k]>, which _derivatives/forms.py explains.

    Attributes:
        order: k. At order 0 the form is <w, f(x)>, which only a linear `f` can transpose.
        open_slot: What is computed from the rest: `RESULTS` (forward mode), `ARGUMENTS` (reverse
            mode), or the position of one argument of a multilinear op.
    """

    order: int
    open_slot: int

    @property
    def is_reverse(self) -> bool:
        return self.open_slot != RESULTS

    def __str__(self) -> str:
        if self.order > 0:
            mode = "vjp" if self.is_reverse else "jvp"
            return mode if self.order == 1 else f"{ordinal(self.order)} {mode}"
        return {RESULTS: "f", ARGUMENTS: "transpose"}.get(
            self.open_slot, f"transpose {self.open_slot}"
        )


F, TRANSPOSE = Role(0, RESULTS), Role(0, ARGUMENTS)
JVP, VJP = Role(1, RESULTS), Role(1, ARGUMENTS)


def ordinal(order: int) -> str:
    return {1: "first", 2: "second", 3: "third", 4: "fourth"}.get(order, f"{order}th")
