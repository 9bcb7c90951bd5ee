"""Traces a function, and finds the bound ops that it calls and the values that reach them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from .._base.array_types import is_inexact
from .._base.jax_compat import TreeDef
from .._base.trees import leaf_names
from .._ops.implicit.rule import RootRule
from .._primitive.attached_jvp import rule_of
from .._primitive.call import Call, call_p
from .subject import replaced


@dataclasses.dataclass(frozen=True)
class OpCall:
    """One call of a bound op. `operands` is None if the values cannot be had."""

    call: Call
    operands: Sequence[np.ndarray] | None
    names: Sequence[str]
    result_names: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Root:
    """The equation of a jaxpr that gives a solver's answer its derivative, and its operands."""

    rule: RootRule
    eqn: Any
    operands: Sequence[Any] | None


class TracedProgram:
    """`op(*args, **kwargs)` as a function of flat arrays."""

    def __init__(self, op: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> None:
        tree: TreeDef
        leaves, tree = jax.tree.flatten(args)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            raise TypeError("jaxbind.check needs values. Call it outside jit, grad and vmap.")

        def trace(traced: Sequence[int]) -> Any:
            def flat(*values: Any) -> Any:
                return op(*tree.unflatten(replaced(leaves, traced, values)), **kwargs)

            return jax.make_jaxpr(flat, return_shape=True)(*(leaves[i] for i in traced))

        errors = []
        for traced in _choices(leaves):
            try:
                self.jaxpr, shapes = trace(traced)
                break
            except Exception as error:  # a function may demand that some arguments are static
                errors.append(error)
        else:
            raise errors[0]
        names = leaf_names(tree, "args")
        self.names = [names[i] for i in traced]
        self.static_names = [names[i] for i in _choices(leaves)[0] if i not in traced]
        self.result_names = leaf_names(jax.tree.structure(shapes), "result")
        self.values = [jnp.asarray(leaves[i]) for i in traced]
        self.function = jaxpr_as_fun(self.jaxpr)

    def uses(self) -> list[OpCall]:
        """The first use of each op with each signature."""
        jaxpr, first = self.jaxpr.jaxpr, dict[Any, OpCall]()
        names = dict(zip(map(id, jaxpr.outvars), self.result_names))
        names |= dict(zip(map(id, jaxpr.invars), self.names))
        for eqn, operands in _find_equations(_form_of, jaxpr, self.jaxpr.consts, self.values):
            call = eqn.params["call"]
            if call.form not in first or first[call.form].operands is None:
                first[call.form] = OpCall(
                    call,
                    operands and [np.asarray(operand) for operand in operands],
                    [names.get(id(var), f"operand {i}") for i, var in enumerate(eqn.invars)],
                    [names.get(id(var), f"output {i}") for i, var in enumerate(eqn.outvars)],
                )
        return list(first.values())

    def roots(self) -> list[Root]:
        """Each call of a solver under `implicit`."""
        found = _find_equations(_root_rule_of, self.jaxpr.jaxpr, self.jaxpr.consts, self.values)
        return [Root(_root_rule_of(eqn), eqn, operands) for eqn, operands in found]


def _form_of(eqn: Any) -> Any:
    return eqn.params["call"].form if eqn.primitive is call_p else None


def _root_rule_of(eqn: Any) -> Any:
    rule = rule_of(eqn)
    return rule if isinstance(rule, RootRule) else None


def _choices(leaves: Sequence[Any]) -> list[list[int]]:
    """The sets of leaves to try tracing, largest first. Python's ints and strings stay static."""
    arrays = [i for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray | np.inexact)]
    floats = [i for i in arrays if is_inexact(leaves[i].dtype)]
    numbers = [i for i, leaf in enumerate(leaves) if type(leaf) in (float, complex)]
    choices = [sorted(arrays + numbers), sorted(floats + numbers), arrays, floats]
    return [list(choice) for choice in dict.fromkeys(map(tuple, choices))]


def _inner(eqn: Any) -> Iterator[tuple[Any, Sequence[Any]]]:
    for parameter in eqn.params.values():
        for value in parameter if isinstance(parameter, tuple | list) else [parameter]:
            if isinstance(value, ClosedJaxpr):
                yield value.jaxpr, value.consts
            elif isinstance(value, Jaxpr):
                yield value, ()


def _contains(key_of: Callable[[Any], Any], eqn: Any) -> bool:
    inner = (each for jaxpr, _ in _inner(eqn) for each in jaxpr.eqns)
    return key_of(eqn) is not None or any(_contains(key_of, each) for each in inner)


def _find_equations(
    key_of: Callable[[Any], Any], jaxpr: Any, consts: Sequence[Any], values: Sequence[Any] | None
) -> Iterator[tuple[Any, Sequence[Any] | None]]:
    """Yields each equation for which `key_of` is not None, with its operands' values if known.

    It is a generator because computing those values runs the earlier ops, which the caller may want
    to check first.
    """
    seen = set()
    for position, eqn in enumerate(jaxpr.eqns):
        key = key_of(eqn)
        if key in seen or not _contains(key_of, eqn):
            continue
        operands = None
        if values is not None:
            before = jaxpr.replace(eqns=jaxpr.eqns[:position], outvars=eqn.invars)
            try:
                operands = jax.block_until_ready(jax.core.eval_jaxpr(before, consts, *values))
            except (RuntimeError, ValueError):  # an earlier op fails, and its own check says so
                values = None
        if key is not None:
            seen.add(key)
            yield eqn, operands
        for index, (inner, inner_consts) in enumerate(_inner(eqn)):
            arguments = _inner_arguments(eqn, index, inner, operands)
            yield from _find_equations(key_of, inner, inner_consts, arguments)


def _inner_arguments(eqn: Any, index: int, inner: Any, operands: Sequence[Any] | None) -> Any:
    """The arguments of an equation's inner jaxpr, or None if it does not run or they are unknown.

    For a loop they are those of its first iteration.
    """
    name = eqn.primitive.name
    if operands is None or (name == "cond" and index != operands[0]):
        return None
    if name == "scan":
        if eqn.params["length"] == 0:
            return None
        first = -1 if eqn.params["reverse"] else 0
        pairs = zip(operands, inner.invars)
        operands = [x[first] if np.ndim(x) > var.aval.ndim else x for x, var in pairs]
    elif name == "while":
        n_test, n_body = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        tested = [*operands[:n_test], *operands[n_test + n_body :]]
        if inner is eqn.params["cond_jaxpr"].jaxpr:
            return tested
        runs = np.all(jaxpr_as_fun(eqn.params["cond_jaxpr"])(*tested)[0])
        return operands[n_test:] if runs else None
    elif name == "cond":
        operands = operands[1:]
    elif name == "shard_map" or len(list(_inner(eqn))) > 1:
        return None
    fits = [np.shape(x) for x in operands] == [var.aval.shape for var in inner.invars]
    return operands if fits else None


def dependent_outputs(jaxpr: Any, first_input: int) -> list[bool]:
    """Which outputs may depend on the inputs from `first_input` on."""
    reached = set(jaxpr.invars[first_input:])

    def is_reached(var: Any) -> bool:
        return not isinstance(var, Literal) and var in reached

    for eqn in jaxpr.eqns:
        if any(map(is_reached, eqn.invars)):
            reached.update(eqn.outvars)
    return [is_reached(var) for var in jaxpr.outvars]
