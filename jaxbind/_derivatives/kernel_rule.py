"""A derivative that kernels compute. JAX's JVP of a call becomes a call of the next form."""

import functools
from collections.abc import Callable, Sequence

import jax

from .._primitive.autodiff import dense, require_rows
from .._primitive.axes import filled, only_first_rows, rearrange
from .._primitive.call import Call
from .._primitive.call_plan import CallPlan
from .._primitive.form import Arrays, Form, Rule, Tangents


class KernelRule(Rule):
    """Calls the form of the next order.

    That form has one more slot, in front, for the tangents of the primals `diff_arguments`. It
    computes the tangents of the results `diff_results`, or of all results if that is None.
    """

    def __init__(
        self,
        make_form: Callable[[], Form],
        diff_arguments: Sequence[int],
        diff_results: Sequence[int] | None,
    ) -> None:
        self._make_form = make_form
        self._diff_arguments, self._diff_results = diff_arguments, diff_results

    @functools.cached_property
    def form(self) -> Form:
        return self._make_form()

    def __call__(
        self, call: Call, operands: Arrays, results: Arrays, tangents: Tangents
    ) -> Tangents:
        answer: list[jax.Array | None] = [None] * len(results)
        outputs = range(len(results)) if self._diff_results is None else self._diff_results
        if not outputs or all(tangents[i] is None for i in self._diff_arguments):
            return answer
        n_primals = len(call.form.primals)
        arrays, axes = list(operands[:n_primals]), list(call.operand_axes[:n_primals])
        if len(self.form.primals) > n_primals:  # the rules get the op's results too
            arrays += results
            axes += call.result_axes
        arrays += [dense(tangents[i], call.operand_types[i]) for i in self._diff_arguments]
        axes += [call.operand_axes[i] for i in self._diff_arguments]
        arrays += operands[n_primals:]
        axes += call.operand_axes[n_primals:]

        result_axes = [call.result_axes[i] for i in outputs]
        wanted = [filled(each) for each in result_axes] if call.repeats else result_axes
        needed = call.needed or [call.result_types[i].inexact for i in outputs]
        plan = CallPlan(self.form, call.open_slot + 1, call.sizes, axes, wanted, needed)
        for i, tangent, have, want in zip(outputs, plan.run(arrays), wanted, result_axes):
            if have != want:
                require_rows(call)
                tangent = rearrange(only_first_rows(tangent, want, have), have, want, call.sizes)
            answer[i] = tangent
        return answer
