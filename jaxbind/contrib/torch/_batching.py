"""A `vmap` as one PyTorch call, or row by row where PyTorch cannot batch the code."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from ._autograd import active_recording
from ._library import no_fast_path, torch


def vmap(f: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
    def batched(*args: Any) -> Any:
        tree: Any
        leaves, tree = jax.tree.flatten(args)
        axes = tree.flatten_up_to(in_axes)
        mapped = [i for i, axis in enumerate(axes) if axis is not None]

        def of_mapped(*values: Any) -> Any:
            given = dict(zip(mapped, values))
            return f(*tree.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)]))

        try:
            with _for_backward() if active_recording.get() else contextlib.nullcontext():
                return torch.func.vmap(of_mapped)(*(leaves[i] for i in mapped))
        except (RuntimeError, ValueError):  # an error of the user's own comes again below
            rows = [of_mapped(*row) for row in zip(*(leaves[i] for i in mapped))]
        return jax.tree.map(lambda *parts: torch.stack(parts), *rows)

    return batched


@contextlib.contextmanager
def _for_backward() -> Iterator[None]:
    """A checkpoint would run again outside the `vmap`. Without its hooks, it raises at once."""
    with no_fast_path, torch.autograd.graph.disable_saved_tensors_hooks("not under vmap"):
        yield
