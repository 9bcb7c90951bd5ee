"""From a function's row in the table to its ops."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

import jaxbind

from ..._arrays import complex_dtype, floating, working_dtype
from ..._ops import elementwise
from .._stored_programs import special_order
from ._duals import Formula
from ._host import closed_form, evaluate
from ._rules import INTEGER, Inverse, Row

Op = Callable[..., Any]
Order = tuple[int, ...]

MODULE = "jaxbind.contrib.scipy.special"
_MOST_DIFFERENCES = 2
_REMEDY = (
    "SciPy's function is not smooth enough there, as at a pole, at the end of its domain or where "
    "it is inaccurate. Keep that argument away from this point, or wrap it in "
    "jax.lax.stop_gradient."
)


def refuse_integer(function: str, argument: str) -> Any:
    raise NotImplementedError(
        f"{MODULE}.{function}: {argument} is an integer, so it has no derivative. Pass it with an "
        "integer dtype, or wrap it in jax.lax.stop_gradient."
    )


def _along(f: Op, position: int) -> Op:
    """The partial derivative of a JAX function that works on each element alone."""

    def partial(*args: jax.Array) -> Any:
        def moved(x: jax.Array) -> Any:
            return f(*args[:position], x, *args[position + 1 :])

        return jax.jvp(moved, (args[position],), (jnp.ones_like(args[position]),))[1]

    return partial


def _slope_of_root(residual: Op, position: int, root: jax.Array, *args: jax.Array) -> jax.Array:
    """The derivative of a root of `residual`, by the implicit function theorem.

    Where no root exists, SciPy may return the end of its search interval. Then this gives NaN.
    """
    error, steepness = abs(residual(root, *args)), _along(residual, 0)(root, *args)
    is_no_root = error > abs(root * steepness) / 100 + 100 * jnp.finfo(root.dtype).eps
    change = _along(residual, position + 1)(root, *args)
    # The quantile for 0 or 1 is the end of the support, whatever the shape. That is 0/0 here.
    is_end = (error == 0) & (change == 0) & (steepness == 0)
    return -change / jnp.where(is_end, 1, steepness) * jnp.where(is_no_root, np.nan, 1)


def _kinds(args: Any) -> str:
    return "".join(x.dtype.kind for x in args)


class Binding:
    """One function. Its closed forms are one op, and its finite differences another.

    Both take two kwargs. `order` counts the derivatives in closed form for each argument, and
    `kinds` has the kind of each argument's dtype before `elementwise` promoted them.

    Args:
        f: The function on NumPy arrays.
        functions: The JAX functions by name, where inverses find theirs.
        closed_name: The name of the op of closed forms.
        n_results: How many arrays `f` returns.
        is_complex: They are complex even for real arguments.
        complement: One minus `f`, if that is a probability.
    """

    def __init__(
        self,
        name: str,
        f: Formula,
        row: Row,
        functions: Mapping[str, Op],
        *,
        closed_name: str,
        n_results: int = 1,
        is_complex: bool = False,
        complement: Formula | None = None,
    ) -> None:
        self._name, self._f, self._functions, self._complement = name, f, functions, complement
        self._arguments, self._rules = list(row), list(row.values())
        self._n_results, self._is_complex = n_results, is_complex
        self._differenced = functools.cache(self._make_differenced)

        options: Any = dict(dtype=self._dtypes, thread_safe=True)
        if any(map(callable, self._rules)):
            partials = [functools.partial(self._partial, i) for i in range(len(row))]
            self.closed = elementwise(
                self._on_host, derivatives=partials, name=f"{MODULE}.{closed_name}", **options
            )
        if not all(callable(rule) or rule is INTEGER for rule in self._rules):
            self._probed = elementwise(
                self._on_host,
                finite_differences=jaxbind.Differences(remedy=_REMEDY),
                name=f"{MODULE}.{closed_name.removesuffix('.derivative')}.differences",
                **options,
            )

    def first_derivative(self, position: int, *args: jax.Array, result: Any) -> Any:
        """What `derivatives=` of the function's own op computes for the argument at `position`."""
        if isinstance(rule := self._rules[position], Inverse):
            residual = functools.partial(rule.residual, self._functions[rule.of])
            slopes = _slope_of_root(residual, position, result, *args)
        else:
            slopes = self._partial(position, *args, order=(0,) * len(args), kinds=_kinds(args))
        # A formula may be finite outside the domain, where the function itself is NaN.
        return jax.tree.map(lambda s, y: s * jnp.where(jnp.isnan(y), np.nan, 1), slopes, result)

    def _partial(
        self, position: int, *args: jax.Array, order: Order, kinds: str, differenced: Order = ()
    ) -> Any:
        """One more derivative. `differenced` has the positions of those taken by differences."""
        if (rule := self._rules[position]) is INTEGER:
            refuse_integer(self._name, self._arguments[position])
        if callable(rule):
            order = tuple(count + (i == position) for i, count in enumerate(order))
        elif len(differenced := (*differenced, position)) > _MOST_DIFFERENCES:
            raise NotImplementedError(
                f"{MODULE}.{self._name} has no closed form for its derivative with respect to "
                f"{self._arguments[position]}, and finite differences give two orders at most. "
                "Take a lower order, or wrap that argument in jax.lax.stop_gradient."
            )
        if differenced:
            return self._differenced(order, kinds, differenced)(*args)
        return self.closed(*args, order=order, kinds=kinds)

    def _make_differenced(self, order: Order, kinds: str, differenced: Order) -> Op:
        def evaluated(*args: jax.Array) -> Any:
            f: Op = functools.partial(self._probed, order=order, kinds=kinds)
            if self._complement and not any(order):
                args = (*args, self._functions[self._name](*args) > 0.5)
            return functools.reduce(_along, differenced, f)(*args)

        def jvp(args: Any, tangents: Any) -> Any:
            # `elementwise` would take differences again, where a closed form serves.
            options: Any = dict(order=order, kinds=kinds, differenced=differenced)
            terms = [
                jax.tree.map(functools.partial(jnp.multiply, t), self._partial(i, *args, **options))
                for i, t in enumerate(tangents)
                if not isinstance(t, SymbolicZero)
            ]
            return function(*args), jax.tree.map(lambda *each: sum(each), *terms)

        function = jax.custom_jvp(jax.jit(evaluated))
        function.defjvp(jvp, symbolic_zeros=True)
        return function

    def _dtypes(self, dtype: np.dtype, *_: np.dtype) -> Any:
        """The dtypes of the results, for arguments of this dtype."""
        dtype = complex_dtype(dtype) if self._is_complex else dtype
        return dtype if self._n_results == 1 else (dtype,) * self._n_results

    def real_dtypes(self, *dtypes: np.dtype) -> Any:
        if any(dtype.kind == "c" for dtype in dtypes):
            raise TypeError(f"{self._name} takes real arguments only. Pass their real parts.")
        return self._dtypes(dtypes[0])

    def in_double(self, *args: np.ndarray) -> Any:
        """The function of real arrays, rounded to their precision."""
        return self._on_host(*args, order=(0,) * len(args))

    def _on_host(self, *args: np.ndarray, order: Order | int, kinds: str | None = None) -> Any:
        order = special_order(order, len(args))
        kinds = kinds or "f" * (len(args) - 1) + args[-1].dtype.kind
        formula: Formula = functools.partial(closed_form, self._f, self._rules, order)
        if len(args) > len(self._rules):
            formula, kinds = self._smaller_tail, kinds + "f"
        dtypes = self._dtypes(args[0].dtype)
        results = evaluate(formula, args, kinds, jax.tree.leaves(dtypes))
        return tuple(results) if isinstance(dtypes, tuple) else results[0]

    def _smaller_tail(self, *args: np.ndarray) -> np.ndarray:
        """The function, less one where the last argument is set."""
        assert self._complement is not None
        is_upper, result = args[-1] != 0, np.empty(len(args[0]))
        result[~is_upper] = self._f(*(x[~is_upper] for x in args[:-1]))
        result[is_upper] = -self._complement(*(x[is_upper] for x in args[:-1]))
        return result

    def __call__(self, *args: jax.Array, order: int = 0) -> Any:
        """The function on the host, or a derivative with respect to its last argument."""
        kinds, dtype = _kinds(args[:-1]) + _kinds([floating(args[-1])]), working_dtype(*args)
        orders = (*[0] * (len(args) - 1), order)
        return self.closed(*(x.astype(dtype) for x in args), order=orders, kinds=kinds)
