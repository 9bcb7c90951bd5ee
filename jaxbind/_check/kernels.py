"""Runs an op's kernels one at a time, outside XLA, where their outputs can be filled first."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np

from .._base.array_types import ArrayType, is_inexact
from .._kernels.code import RunsInline
from .._kernels.history import HistoryTest
from .._kernels.layout import encode_layout, invoke
from .._kernels.role import F
from .._primitive.call import Call, make_call
from .._primitive.form import Form
from .numerics import Arrays, distance, element, finite, wide
from .subject import Subject, attempt, run


def slot_call(form: Form, slot: int) -> Call:
    """The call that computes a slot, without batch axes."""
    types = form.slots[slot].types
    is_forward = attempt(lambda: form.slots[slot].plan).spec.role == F
    needed = [is_forward or array.inexact for array in types]
    return make_call(
        form, slot, (), [()] * len(form.operand_types(slot)), [()] * len(types), needed
    )


def _prefill_free_memory(like: np.ndarray) -> None:
    """Frees a few copies of `like`, so that `np.empty` is likely to return memory with its values.

    That exposes a function which returns such an array without writing all of it.
    """
    if like.nbytes <= 1 << 20:
        blocks = [like.copy() for _ in range(8)]
        blocks.clear()


class Runner:
    """Runs one kernel on given operands: outside XLA if possible, and otherwise as a JAX call."""

    def __init__(self, call: Call, operands: Arrays) -> None:
        self.call, self.operands, self.role = call, operands, call.spec.title
        definition, spec = call.form.definition, call.spec
        dtypes = call.plan.writes or [array.dtype for array in call.result_types]
        self.types = [ArrayType(a.shape, dtype) for a, dtype in zip(call.result_types, dtypes)]
        self.needed = [i for i in range(len(dtypes)) if not call.needed or call.needed[i]]
        self.overwritten: int | None = None
        self.kernel = None
        codes = definition.codes(spec.role, spec.source)
        code = None if "cuda" in codes and jax.default_backend() == "gpu" else codes.get("cpu")
        if code and not (isinstance(code, RunsInline) and code.inline(spec)):
            # The usual markers in the outputs would make a kernel that adds to them fail with a
            # general error, before `check` could tell what it does wrong.
            self.kernel = attempt(lambda: definition.build(spec, with_markers=False))

    def __call__(self, fills: Sequence[complex] | None = None) -> list[np.ndarray]:
        if self.kernel is None:
            out = run(self.call, self.operands)
            return [out[i] for i in self.needed]
        order = self.call.plan.order or range(len(self.operands))
        args = [self.operands[i].copy() for i in order]
        out = [np.zeros(*array) for array in self.types]
        for i, fill in zip(self.needed, fills or ()):
            out[i][...] = fill
        n_loops = len(self.call.sizes) if self.call.plan.batching.loops else 0
        layout = encode_layout(n_loops, [(a.dtype, range(a.ndim)) for a in (*args, *out)])
        for array in out:
            _prefill_free_memory(array)
        attempt(invoke, self.kernel, args, out, layout)
        for i, arg in zip(order, args):
            if arg.tobytes() != self.operands[i].tobytes():
                self.overwritten = i
        return [out[i] for i in self.needed]


@dataclasses.dataclass
class KernelTests:
    subject: Subject
    forward: Call

    def of_forward(self) -> bool:
        f = Runner(self.forward, self.subject.point)
        history = HistoryTest(self.forward.form.definition, self.forward.spec)
        history.bounds = self.subject.bounds
        if not self.forward.sizes and (found := attempt(history, f.operands, tuple(f.types))).fault:
            self.subject.log.failed("hidden state", np.nan, found.fault, found.remedy)
            return False
        f()  # a first call copies its arguments, which would use up the prefilled free blocks
        first = f()
        if not self._writes_all(f, first, lambda: None):
            return False
        self._run_at_other_point()
        return self._repeats(f, first, f())

    def of_rule(self, call: Call, operands: Arrays) -> bool:
        """Each run of the rule follows one of `f` at the same point, as in a plain `grad`."""
        rule, f = Runner(call, operands), Runner(self.forward, self.subject.point)
        for _ in range(2):
            f()
            first = rule()
        if not self._writes_all(rule, first, f):
            return False
        f()
        self._run_at_other_point()
        error = distance(first, rule())
        if error > self.subject.tolerance.exact:
            self.subject.log.failed(
                "hidden state",
                error,
                f"The {rule.role} changes by {error:.1e} of its size if f has run on other values "
                "in between, so it reads what the last f left behind. Under vmap and scan, that is "
                "another row's or step's.",
                "Compute it from the arguments, or pass it on with residuals= of jaxbind.bind.",
            )
            return False
        name = f"{rule.role} is repeatable and needs no state from f"
        self.subject.log.passed(name, error, self.subject.tolerance.exact)
        return True

    def _run_at_other_point(self) -> None:
        run(self.forward, self.subject.neighbour())

    def _repeats(self, runner: Runner, first: Arrays, second: Arrays) -> bool:
        error = distance(first, second)
        if error > self.subject.tolerance.exact:
            self.subject.log.failed(
                "not repeatable",
                error,
                f"Two calls of {runner.role} on the same values differ by {error:.1e} of the "
                "result's size. JAX may merge, repeat and reorder calls.",
                "Pass seeds and state as arguments, and reset scratch space in each call.",
            )
            return False
        return True

    def _writes_all(self, runner: Runner, first: Arrays, prepare: Callable[[], object]) -> bool:
        def again(fills: Sequence[complex] | None = None) -> Arrays:
            prepare()
            return runner(fills)

        log = self.subject.log
        if runner.overwritten is not None:
            log.failed(
                "overwritten argument",
                np.nan,
                f"{runner.role} writes into its operand {runner.overwritten}, which JAX goes on "
                "using.",
                "Work on a copy.",
            )
            return False
        if not self._repeats(runner, first, again()):
            return False
        if runner.kernel is not None:
            # Each output is filled with values of its own size. If the kernel adds to the fill,
            # neither term is then lost in rounding.
            sizes = [float(np.max(np.abs(finite(array)), initial=0)) or 1.0 for array in first]
            floats = [is_inexact(array.dtype) for array in first]
            for fills in (
                [size if is_float else 1 for size, is_float in zip(sizes, floats)],
                [np.nan if is_float else 1 for is_float in floats],
            ):
                for k, (clean, dirty, fill) in enumerate(zip(first, again(fills), fills)):
                    if distance([clean], [dirty]) > min(self.subject.tolerance.exact, 0.1):
                        self._fail(runner, runner.needed[k], wide(clean), wide(dirty), fill)
                        return False
        return True

    def _fail(
        self, runner: Runner, k: int, clean: np.ndarray, dirty: np.ndarray, fill: complex
    ) -> None:
        changed = ~(np.abs(dirty - clean) <= 1e-3 * np.nan_to_num(abs(fill), nan=np.inf))
        changed = (changed & np.isfinite(clean)) if changed.any() else dirty != clean
        where = (
            f"{changed.sum()} of {changed.size} elements, first "
            f"{element(f'output {k}', changed.shape, int(changed.argmax()))}"
        )
        if not clean[changed].any() and (dirty[changed] == fill).all():
            name, verb = "partly written", "does not write"
            remedy = "Write every element, zeros too: outputs, like np.empty, start dirty."
        else:
            name, verb = "accumulated output", "adds to, or reads, what was there before in"
            remedy = (
                "Assign instead, or set the output to zero first: it starts as arbitrary memory."
            )
        self.subject.log.failed(name, np.inf, f"{runner.role} {verb} {where}.", remedy)
