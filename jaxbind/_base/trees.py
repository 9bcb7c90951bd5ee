"""Names for the leaves of pytrees, as error messages show them."""

import jax

from .jax_compat import TreeDef


def leaf_names(tree: TreeDef, root: str) -> list[str]:
    numbered = tree.unflatten(range(tree.num_leaves))
    return [root + jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(numbered)]
