"""Derivatives by central differences: kernels that call an op's other kernels, row by row."""

import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from .._base.array_types import is_complex, is_inexact
from .._base.errors import Refusal
from .._kernels.code import Code, Origin
from .._kernels.definition import Definition
from .._kernels.layout import invoke
from .._kernels.python_code import PythonCall, PythonCode
from .._kernels.role import JVP, VJP, F, Role
from .._kernels.spec import GIVEN, KernelSpec
from .._numerics.central_slope import Chord, refined_slope

SOURCE = "finite_differences"

_LEAST_ROUNDINGS = 100  # a shorter step, in units of epsilon, is wrong by a percent or more
_LEAST_CHECKED_ROUNDINGS = 32  # for a step that need only confirm a longer one
_SCALE_OF_ZERO = 1e-9  # bounds the search for a step where an argument shows no scale

Arrays = Sequence[np.ndarray]
Map = Callable[[Arrays], Arrays]


def add_source(definition: Definition, option: bool | float) -> None:
    if not isinstance(option, bool | float | np.floating) or not (
        isinstance(option, bool) or 0 < option < 1
    ):
        raise ValueError(
            f"{definition.label}: finite_differences must be True, False or a relative step "
            f"between 0 and 1, not {option!r}."
        )

    def source(definition: Definition, role: Role, platform: str) -> Code | None:
        highest = 2 if JVP in definition.given or VJP in definition.given else 1
        if platform != "cpu" or not 0 < role.order <= highest:
            return None
        return _DifferencesCode(definition, None if option is True else option)

    if option:
        definition.sources[SOURCE] = source


def remedy(definition: Definition, order: int, otherwise: str) -> str:
    """Ends the sentence that the op has no derivative of this order."""
    if SOURCE not in definition.sources:
        return f". {otherwise}"
    if order == 2:
        return ". Differences of differences are too inexact: give it a jvp or a vjp as well."
    return (
        ": finite_differences stops at the second. For any order, use jaxbind.bind with jax_jvp=."
    )


class _DifferencesCode(PythonCode):
    name, takes_one_row = SOURCE, True

    def __init__(self, definition: Definition, step: float | None) -> None:
        self._definition, self._step = definition, step

    def python_call(self, spec: KernelSpec) -> PythonCall:
        return PythonCall(_Differences(self._definition, spec, self._step).run)

    def origin(self, spec: KernelSpec) -> Origin:
        raise Refusal("its derivative takes finite differences, which Python computes")


class _Differences:
    def __init__(self, definition: Definition, spec: KernelSpec, step: float | None) -> None:
        self.spec, self.step = spec, step
        self.n_primals, self.n_fixed = spec.n_primals, spec.n_primals + spec.n_results
        given = spec.replace(source=GIVEN, needed=())
        self.kernels = {
            role: definition.build(given.replace(role=role, n_results=role.order * spec.n_results))
            for role in (F, JVP, VJP)
            if role in definition.given
        }

    def run(self, out: Arrays, args: Arrays, _: None) -> None:
        x, results = args[: self.n_primals], args[self.n_primals : self.n_fixed]
        first = args[self.n_fixed : self.n_fixed + len(self.spec.diff_arguments)]
        second = args[self.n_fixed + len(self.spec.diff_arguments) :]
        if self.spec.role == JVP:
            values = self._jvp(x, results, out)(first)
        elif self.spec.role == VJP:
            values = self._vjp(x, results, args[self.n_fixed :], out)
        else:
            rule = self._vjp if self.spec.role.is_reverse else self._exact_jvp
            values = self._along(
                lambda y: rule(y, results and self._call(F, y, results), second, out),
                lambda: rule(x, results, second, out),
                x,
                first,
                out,
            )
        for array, value in zip(out, values):
            array[...] = value

    def _call(self, role: Role, args: Arrays, like: Arrays) -> Arrays:
        out = [np.empty(array.shape, array.dtype) for array in like]
        invoke(self.kernels[role], args, out)
        return out

    def _jvp(self, x: Arrays, results: Arrays, like: Arrays) -> Map:
        if JVP in self.kernels:
            return lambda tangents: self._call(JVP, [*x, *results, *tangents], like)

        def f(y: Arrays) -> Arrays:
            values = self._call(F, y, results or like)
            return [values[i] for i in self.spec.diff_results]

        at_x = functools.cache(
            lambda: [results[i] for i in self.spec.diff_results] if results else f(x)
        )
        return lambda tangents: self._along(f, at_x, x, tangents, like)

    def _vjp(self, x: Arrays, results: Arrays, cotangents: Arrays, like: Arrays) -> Arrays:
        if VJP in self.kernels:
            dtypes = self.spec.vjp_dtypes or [array.dtype.name for array in like]
            written = [
                np.empty(array.shape, jnp.dtype(dtype)) for array, dtype in zip(like, dtypes)
            ]
            invoke(self.kernels[VJP], [*x, *results, *cotangents], written)
            return [w if is_complex(a.dtype) else w.real for w, a in zip(written, like)]
        return _transposed(self._jvp(x, results, cotangents), cotangents, like)

    def _exact_jvp(self, x: Arrays, results: Arrays, tangents: Arrays, like: Arrays) -> Arrays:
        if JVP in self.kernels:
            return self._jvp(x, results, like)(tangents)
        return _transposed(lambda c: self._vjp(x, results, c, tangents), tangents, like)

    def _along(
        self, f: Map, at_x: Callable[[], Arrays], x: Arrays, direction: Arrays, like: Arrays
    ) -> Arrays:
        """The derivative of `f` at `x`. No element moves further than step * max(1, |x|)."""
        moving = {
            i: wide(d) for i, d in zip(self.spec.diff_arguments, direction) if is_inexact(d.dtype)
        }
        speeds = [
            np.max(np.abs(d) / np.fmax(1, np.abs(wide(x[i]))), where=d != 0, initial=0)
            for i, d in moving.items()
        ]
        speed = float(np.max(speeds, initial=0))
        if speed == 0 or not math.isfinite(speed):
            fill = 0 if speed == 0 else np.nan
            return [np.full(a.shape, fill if is_inexact(a.dtype) else 0) for a in like]
        arrays = [*(x[i] for i in moving), *like]
        epsilon = max(float(jnp.finfo(a.dtype).eps) for a in arrays if is_inexact(a.dtype))
        step = self.step or epsilon ** (1 / 3)
        if self.step and step < _LEAST_ROUNDINGS * epsilon:
            raise ValueError(
                f"finite_differences={step:g} is lost in rounding at a precision of {epsilon:.1e}. "
                "Pass True or a larger step, or compute in float64."
            )

        units = {i: d / speed for i, d in moving.items()}

        @functools.cache
        def at(distance: float) -> Arrays:
            moved = list(x)
            for i, d in units.items():
                moved[i] = np.asarray(np.where(d != 0, wide(x[i]) + distance * d, x[i]), x[i].dtype)
            return f(moved)

        if self.step:
            slope = functools.partial(_fixed_step_slope, at, step)
        else:
            motions = [(x[i], d) for i, d in units.items()]
            slope = functools.partial(_StepSearch(at, at_x(), motions, epsilon).slope, step)
        return [
            slope(i) * speed if is_inexact(a.dtype) else np.zeros_like(a)
            for i, a in enumerate(like)
        ]


def _fixed_step_slope(at: Callable[[float], Arrays], step: float, result: int) -> np.ndarray:
    return (wide(at(step)[result]) - wide(at(-step)[result])) / (2 * step)


class _StepSearch:
    """Slopes along one line. `motions` pairs each argument that moves with its direction."""

    def __init__(
        self,
        at: Callable[[float], Arrays],
        centre: Arrays,
        motions: Sequence[tuple[np.ndarray, np.ndarray]],
        epsilon: float,
    ) -> None:
        self.at, self.centre, self.epsilon = at, centre, epsilon
        # How far to go until each element has moved by its own size.
        with np.errstate(over="ignore"):
            distances = np.concatenate(
                [np.abs(wide(x[d != 0])) / np.abs(d[d != 0]) for x, d in motions]
            )
        self.to_zero = float(distances.min(where=distances > 0, initial=math.inf))
        self.offset = self.to_zero if distances.all() else min(self.to_zero, _SCALE_OF_ZERO)

    def slope(self, step: float, result: int) -> np.ndarray:
        shortest = _LEAST_CHECKED_ROUNDINGS * self.epsilon * self.offset
        chord_of = functools.partial(self._chord, result)
        return refined_slope(chord_of, step, shortest, crosses_zero=self.to_zero < step)

    def _chord(self, result: int, step: float) -> Chord:
        high, low = wide(self.at(step)[result]), wide(self.at(-step)[result])
        return Chord(low, wide(self.centre[result]), high, step, self.epsilon, self.offset)


def wide(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.complex128 if is_complex(array.dtype) else np.float64)


def _transposed(linear: Map, seeds: Arrays, like: Arrays) -> Arrays:
    """The transpose of a real-linear map, applied to `seeds`, one basis vector at a time."""
    basis = [np.zeros(array.shape, array.dtype) for array in like]
    answer = [np.zeros(array.shape, wide(array).dtype) for array in basis]
    for vector, target in zip(basis, answer):
        units = (1, 1j) if is_complex(vector.dtype) else (1,) if is_inexact(vector.dtype) else ()
        for index in np.ndindex(vector.shape):
            for unit in units:
                vector[index] = unit
                pairs = zip(linear(basis), seeds)
                pairing = sum(np.sum(wide(y) * wide(s)) for y, s in pairs if is_inexact(s.dtype))
                target[index] += np.conj(unit) * np.real(pairing)
            vector[index] = 0
    return answer
