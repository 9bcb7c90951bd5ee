"""Compares `vmap` with a loop, for kernels that see batch axes."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from .._primitive.axes import rearrange
from .._primitive.call import Call, unbatched_call
from .numerics import Arrays, distance, wide
from .subject import Function, Subject, UserCodeFailed, attempt, run

# For each vmap, the innermost first: the batch axis of each operand.
Pattern = Sequence[Sequence[int | None]]
_SIZES = (2, 3)


@dataclasses.dataclass
class BatchingTests:
    subject: Subject
    is_own: bool  # `func_can_batch`: the code is told where the axes lie, and may refuse some

    @functools.cached_property
    def _points(self) -> list[Arrays]:
        return [self.subject.point, *(self.subject.neighbour() for _ in range(5))]

    def of_forward(self) -> bool:
        return self._test("f", self.subject.function, [])

    def of_jvp(self) -> bool:
        subject = self.subject
        return self._test("jvp", subject.jvp(subject.wrt), [subject.point[i] for i in subject.wrt])

    def of_reverse(self, role: str, group: Sequence[int]) -> bool:
        subject = self.subject
        return self._test(
            role, subject.vjp(group), [subject.results[k] for k in subject.diff_results], group
        )

    def _patterns(self, arrays: Arrays) -> Iterator[Pattern]:
        count, n_point = len(arrays), len(self.subject.point)
        varied = [*(self.subject.wrt or range(n_point)), *range(n_point, count)]
        if n_point == count:
            subsets = [varied, range(count), *([i] for i in range(min(count, 4)))]
        else:
            seeds = range(n_point, count)
            subsets = [varied, seeds, varied[:1], [varied[0], *seeds], range(count)]
        levels = [tuple(0 if i in subset else None for i in range(count)) for subset in subsets]
        yield from ([level] for level in dict.fromkeys(levels))
        yield [levels[0], levels[0]]
        if self.is_own:
            last = [None if axis is None else a.ndim for axis, a in zip(levels[0], arrays)]
            yield [last]
            yield [last, levels[0]]

    def _test(
        self, role: str, function: Function, seeds: Arrays, group: Sequence[int] = ()
    ) -> bool:
        log, like, worst = self.subject.log, self.subject.sampler.like, np.nan
        rows = [[*point, *map(like, seeds)] for point in self._points]
        one_row = jax.jit(function)
        for number, pattern in enumerate(self._patterns(rows[0])):
            where = " inside ".join(f"vmap(in_axes={tuple(axes)})" for axes in pattern)
            try:
                expected = _loop(one_row, rows, pattern)
            except UserCodeFailed:  # f may reject a mix of operands from different points
                continue
            operands, found = _stacked(rows, pattern), []
            for batched, wanted in self._batched_functions(function, pattern, expected, group):
                try:
                    is_traced = False
                    jitted = jax.jit(batched)
                    attempt(jitted.lower, *operands)
                    is_traced = True
                    found.append(distance(run(jitted, operands), wanted))
                except UserCodeFailed as failure:
                    is_plain = role == "f" and number == 0
                    if failure.is_refusal or (self.is_own and not is_traced and not is_plain):
                        log.skipped(f"{role} under {where}", failure.__cause__)
                        continue
                    self._fail(np.nan, f"Under {where}, {role} fails with {failure}")
                    return False
            worst = np.nanmax([worst, *found]) if found else worst
            if worst > self.subject.tolerance.exact:
                self._fail(worst, f"Under {where}, {role} is off by {worst:.1e} from a loop.")
                return False
        if not np.isnan(worst):
            log.passed(f"{role} under vmap agrees with a loop", worst, self.subject.tolerance.exact)
        return True

    def _batched_functions(
        self, function: Function, pattern: Pattern, expected: Arrays, group: Sequence[int]
    ) -> Iterator[tuple[Function, Arrays]]:
        """Yields each batched function to test, with the results that it should give.

        That is `vmap` of the function. Under `func_can_batch`, a transpose may support only a
        gradient of a `vmap`, where it sums over the rows, so that is tested too.
        """
        yield _vmapped(function, pattern), expected
        n_point, axes = len(self.subject.point), pattern[0]
        is_plain = len(pattern) == 1 and set(axes[n_point:]) == {0} and 0 in axes[:n_point]
        if self.is_own and group and is_plain and set(axes) <= {0, None}:
            batched = _vmapped(self.subject.function, [axes[:n_point]])
            sums = [
                rows if axes[i] == 0 else np.asarray(wide(rows).sum(0), rows.dtype)
                for i, rows in zip(group, expected)
            ]
            yield dataclasses.replace(self.subject, function=batched).vjp(group), sums

    def _fail(self, error: float, detail: str) -> None:
        remedy = (
            "Work on each row alone, wherever batch_axes says that the rows lie, or pass "
            "func_can_batch=False."
            if self.is_own
            else "Batch axes come first: count axes from the end, and never reduce over all of "
            'them. Or pass batching="sequential".'
        )
        self.subject.log.failed("wrong batching", error, detail, remedy)


def _vmapped(function: Function, pattern: Pattern) -> Function:
    for axes in pattern:
        function = jax.vmap(function, tuple(axes))
    return function


def _loop(function: Function, rows: Sequence[Arrays], pattern: Pattern) -> Arrays:
    sizes = _SIZES[: len(pattern)][::-1]
    results = [
        run(
            function, [a if axis is not None else b for a, b, axis in zip(row, rows[0], pattern[0])]
        )
        for row in rows[: math.prod(sizes)]
    ]
    return [np.stack(each).reshape(*sizes, *each[0].shape) for each in zip(*results)]


def _stacked(rows: Sequence[Arrays], pattern: Pattern) -> Arrays:
    operands = []
    for i, axes in enumerate(zip(*pattern)):
        parts = [row[i] for row in rows]
        for axis, size in zip(axes, _SIZES):
            if axis is not None:
                starts = range(0, len(parts), size)
                parts = [np.stack(parts[start : start + size], axis) for start in starts]
        operands.append(parts[0])
    return operands


def full_operands(call: Call, operands: Arrays) -> Arrays:
    """Returns the operands with a leading axis for every level of the call."""
    full = (0,) * len(call.sizes)
    pairs = zip(operands, call.operand_axes)
    return [np.asarray(rearrange(x, axes, full, call.sizes)) for x, axes in pairs]  # type: ignore[arg-type]


def is_elementwise(subject: Subject, call: Call) -> bool:
    """Whether each element's result is unchanged if the others are reordered, added or removed."""
    flat = jax.jit(jax.vmap(unbatched_call(call.form)))
    rng, worst = subject.sampler.rng, 0.0
    x = [np.concatenate(pair, axis=None) for pair in zip(subject.point, subject.neighbour())]
    together, size = run(flat, x), subject.point[0].size
    singles = rng.permutation(2 * size)[:8, None]
    pieces = [(i, run(flat, [a[i] for a in x])) for i in (rng.permutation(2 * size), *singles)]
    for indices, results in [(np.arange(size), subject.results), *pieces]:
        patched = [array.copy() for array in together]
        for array, result in zip(patched, results):
            array[indices] = result.ravel()
        worst = max(worst, distance(patched, together))
    if worst > subject.tolerance.exact:
        subject.log.failed(
            "not elementwise",
            worst,
            f"An element's result changes by {worst:.1e} of the whole's size with the other "
            "elements, their order or their shape. Under vmap, rows would mix.",
            "Use jaxbind.bind for a function that works on whole arrays.",
        )
        return False
    subject.log.passed("works on each element alone", worst, subject.tolerance.exact)
    return True
