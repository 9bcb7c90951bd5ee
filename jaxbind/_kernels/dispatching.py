"""A kernel of jaxbind's own Python, which only passes a whole call on to other kernels."""

from collections.abc import Callable

from .. import _extension
from .._base.array_types import Arrays
from .._base.errors import Refusal, is_whole_message
from .spec import KernelSpec

Dispatch = Callable[[Arrays, Arrays], None]


def dispatching_kernel(label: str, spec: KernelSpec, dispatch: Dispatch) -> _extension.Kernel:
    """Calls `dispatch(out, args)`. The text of a `Refusal` is the call's error, after the label.

    It takes no lock and gives no NaN: those are for the kernels that run the rows.
    """
    traits = _extension.KernelTraits(label, seed_starts=spec.seed_starts, needed=spec.needed)
    return _extension.python_kernel(traits, _extension.Convention.BUFFERS, _run, dispatch, 0, 0)


def _run(out: Arrays, args: Arrays, dispatch: Dispatch) -> None:
    try:
        dispatch(out, args)
    except Refusal as refusal:
        is_whole_message(refusal)
        raise
