"""The PRNG keys among an op's arguments, while JAX traces.

_kernels/python/keys.py turns them into generators when the program runs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._base.array_types import ArrayType, is_key
from .._base.jax_compat import TreeDef
from .._base.trees import leaf_names
from .._kernels.definition import Definition
from .._kernels.role import JVP, VJP


class KeyArguments:
    """The keys of one signature. The primitive takes plain arrays, so it gets each key's data.

    Attributes:
        types: By the position of its leaf, the type of each key. It is empty if the op's code
            cannot take keys, and the op then refuses them as it refuses other dtypes.
        operand_types: The type of each leaf once the keys are replaced.
    """

    def __init__(self, definition: Definition, tree: TreeDef, leaves: Sequence[Any]) -> None:
        self._tree = tree
        self.operand_types = [ArrayType.of(jax.typeof(leaf)) for leaf in leaves]
        self.types = {i: each for i, each in enumerate(self.operand_types) if is_key(each.dtype)}
        if self.types and not _takes_keys(definition):
            self.types = {}
        self._impls = {i: jax.random.key_impl(leaves[i]) for i in self.types}
        for i, key in self.types.items():
            if key.shape:
                raise TypeError(
                    f"{definition.label}: {leaf_names(tree, 'args')[i]} is an array of PRNG keys "
                    f"of shape {key.shape}, but a function takes single keys. Use jax.vmap over "
                    "the keys, or pass one key and call its generator's spawn()."
                )
            self.operand_types[i] = ArrayType.of(jax.eval_shape(jax.random.key_data, key.struct()))

    def unwrapped(self, leaves: Sequence[Any]) -> list[Any]:
        return [jax.random.key_data(x) if i in self.types else x for i, x in enumerate(leaves)]

    def rule_with_keys(self, jax_jvp: Callable[..., Any]) -> Callable[..., Any]:
        """A rule in JAX gets the keys themselves, so that it can pass them to the op again."""
        if not self.types:
            return jax_jvp

        def rule(args: Any, /, *rest: Any, **kwargs: Any) -> Any:
            leaves = self._tree.flatten_up_to(args)
            for i, impl in self._impls.items():
                leaves[i] = jax.random.wrap_key_data(leaves[i], impl=impl)
            return jax_jvp(self._tree.unflatten(leaves), *rest, **kwargs)

        return rule


def _takes_keys(definition: Definition) -> bool:
    if any("cuda" in by_platform for by_platform in definition.given.values()):
        return False
    codes = definition.given_codes()
    codes += [code for role in (JVP, VJP) for code in definition.codes_of(role).values()]
    # Code that takes all rows, such as finite differences, never reads a key. It only passes the
    # key's data on to the op's other code.
    return all(code.takes_keys or code.takes_all_rows for code in codes)
