"""Calls the buffer API's abstract functions, and checks what they answer."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._base.array_types import ArrayType, Types, declared_type
from ..._base.kwargs import FrozenKwargs, Kwargs
from ..._kernels.role import F, Role
from ..._kernels.spec import BatchAxes

AbstractFunction = Callable[..., Sequence[Sequence[Any]]]


class Abstract:
    def __init__(
        self,
        function: AbstractFunction | None,
        label: str,
        role: Role,
        kwargs: FrozenKwargs,
        batches_itself: bool,
    ) -> None:
        self.function, self._kwargs, self._batches_itself = function, kwargs, batches_itself
        self.subject = f"{label}: the abstract function" + ("" if role == F else f" of its {role}")

    def types(self, operands: Types) -> Types:
        return tuple(array for array, _ in self._ask(operands, None))

    def cotangent_dtypes(self, operands: Types, arguments: Types) -> tuple[np.dtype, ...]:
        """The dtypes that a transpose writes, which need not be those of the arguments."""
        given = self.types(operands)
        if [array.shape for array in given] != [array.shape for array in arguments]:
            raise ValueError(
                f"{self.subject} gave {list(map(str, given))}. It must give one cotangent for each "
                f"argument that it serves, with that argument's shape: {list(map(str, arguments))}."
            )
        for i, (cotangent, argument) in enumerate(zip(given, arguments)):
            if argument.inexact and not cotangent.inexact:
                raise TypeError(
                    f"{self.subject} gave {cotangent} for cotangent {i}. Give {argument}, the type "
                    "of its argument."
                )
        return tuple(array.dtype for array in given)

    def batched(self, operands: Types, batch_axes: BatchAxes) -> list[tuple[ArrayType, int | None]]:
        answers = []
        for i, (array, rest) in enumerate(self._ask(operands, batch_axes)):
            ndim = len(array.shape)
            try:
                (axis,) = rest
                answers.append((array, None if axis is None else range(ndim)[operator.index(axis)]))
            except (ValueError, TypeError, IndexError):
                raise ValueError(
                    f"{self.subject} must return (shape, dtype, batch_axis) for each result under "
                    f"vmap, with an axis of that shape or None. For result {i}, {array}, it gave "
                    f"{repr(rest[0]) if rest else 'no batch axis'}."
                ) from None
        return answers

    def _ask(
        self, operands: Types, batch_axes: BatchAxes | None
    ) -> list[tuple[ArrayType, Sequence[Any]]]:
        if self.function is None:
            raise NotImplementedError(
                f"{self.subject} is None, but with func_can_batch it must say where the batch axes "
                "go under vmap. Pass it as abstract_T or abstract_reverse."
            )
        extra = {"batch_axes": batch_axes} if self._batches_itself else {}
        kwargs = Kwargs(self._kwargs, **extra).fresh()
        try:
            answer = self.function(*(array.struct() for array in operands), **kwargs)
            answer = tuple(answer) if isinstance(answer, Iterator) else answer
        except Exception as error:
            error.add_note(f"{self.subject} raised this for {list(map(str, operands))}.")
            raise
        is_sequence = isinstance(answer, tuple | list)
        if not is_sequence or not all(isinstance(e, tuple | list) and len(e) >= 2 for e in answer):
            raise TypeError(
                f"{self.subject} returned {answer!r}. It must return one (shape, dtype) pair for "
                "each result; for a single result: return ((shape, dtype),)"
            )
        return [
            (declared_type(shape, dtype, f"{self.subject}'s result {i}"), rest[:1])
            for i, (shape, dtype, *rest) in enumerate(answer)
        ]
