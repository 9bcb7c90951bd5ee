"""Which of a routine's static integers follow from its inputs, and which the caller must pass."""

from collections.abc import Mapping, Sequence

from ...._base.errors import Refusal
from ..extents import Expression, leaves, solve


def ordered(
    names: Sequence[str],
    formulas: Mapping[str, Expression],
    shapes: Mapping[Expression, Expression],
) -> tuple[list[str], dict[str, Expression]]:
    """The keywords, and for each other integer an expression that uses only what comes before it.

    `shapes` has the declared extent for each size of an input.
    """
    keywords, computed = list[str](), dict[str, Expression]()
    while open_ := [name for name in names if name not in (*keywords, *computed)]:
        candidates = [(name, formulas[name]) for name in open_ if name in formulas]
        free = [name for name in open_ if name not in formulas]
        # Try an extent that is just `n` before one such as `n - 1`, since it gives `n` directly.
        for shape, size in sorted(shapes.items(), key=lambda pair: not isinstance(pair[1], str)):
            candidates += [(name, solve(size, name, shape)) for name in free]
        for name, formula in candidates:
            if formula is not None and not set(leaves(formula)) & set(open_):
                computed[name] = formula
                break
        else:
            if not free:
                raise Refusal(f"the expressions for {open_} depend on each other.")
            keywords.append(free[0])
    return keywords, computed
