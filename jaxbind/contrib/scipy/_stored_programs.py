"""Keeps the programs running that version 2.0.0 exported.

An exported program finds each op by its name, and calls it with the operands and kwargs of that
version. Today's functions use none of the ops that are defined here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._ops import bind

# For the op of a special function and the op of its closed forms, where not the usual names.
SPECIAL_OP_NAMES = {"ive": ("ive.value", "ive")}


def special_order(order: tuple[int, ...] | int, n_arguments: int) -> tuple[int, ...]:
    """The kwarg `order` was one number, which counted derivatives for the last argument."""
    return (*[0] * (n_arguments - 1), order) if isinstance(order, int) else order


def define_matrix_function(name: str, f: Callable[..., Any], changes: Callable[..., Any]) -> None:
    """`changes(a, f(a), directions)` gives the derivative along each of a stack of directions."""
    bind(
        f,
        jvp=lambda args, x, tangents: changes(args[0], x, tangents[0][None])[0],
        vjp=lambda args, x, cotangent: (changes(args[0], x, cotangent.T[None])[0].T,),
        name=name,
    )


def define_eigsh() -> None:
    """This op had first derivatives of the eigenvalues only, and took no matrix M."""
    # Imported here, so that the special functions do not load SciPy's sparse solvers.
    from ._eigenvalues.arpack import find_pairs, hermitian_part
    from ._eigenvalues.eigenpairs import slopes, slopes_transpose
    from ._eigenvalues.sparse_eigenvalues import NAME, find_copies_on_host, pair_shapes

    def jvp(entries: Any, pair: Any, tangents: Any, **options: Any) -> Any:
        vectors, change = pair[1], hermitian_part([*tangents, *entries[1:]], options["n"])
        coupling = (vectors.conj().T @ (change @ vectors)).astype(vectors.dtype)
        copies = find_copies_on_host(entries, *pair, **options)
        return slopes(copies, coupling).real, np.full_like(vectors, np.nan)

    def vjp(entries: Any, pair: Any, seeds: Any, **options: Any) -> Any:
        if seeds[1].any():
            raise NotImplementedError(
                "This program cannot differentiate eigenvectors. Export it again."
            )
        (_, rows, columns), vectors = entries, pair[1]
        copies = find_copies_on_host(entries, *pair, **options)
        weights = np.diag(slopes_transpose(copies, seeds[0]))
        return ((vectors[rows].conj() * vectors[columns]) @ weights,)

    bind(find_pairs, out=pair_shapes, jvp=jvp, vjp=vjp, fixed=(1, 2), name=NAME)
