"""`autodiff=`: the derivatives of every order from another library's `vjp` and `jvp`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from .._base.kwargs import Kwargs
from .._kernels.code import Code
from .._kernels.definition import Definition
from .._kernels.python.batching_function import Batcher, call_batched
from .._kernels.python.keys import generators_for
from .._kernels.python.objects import Pullbacks
from .._kernels.python.python_code import Copies, PythonCall, UserFunction
from .._kernels.python.results import Store
from .._kernels.role import F, Role
from .._kernels.source import Source
from .._kernels.spec import KernelSpec
from .._primitive.batching import Leading, Strategy

Flat = Callable[..., tuple[Any, ...]]  # from the library's arrays to a tuple of them
Arrays = Sequence[Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Autodiff:
    """Another library's differentiation, for `bind(f, autodiff=...)`. `f` gets its arrays.

    The functions that it differentiates take arrays and return a tuple of them. Nesting `vjp`
    gives every order. Complex cotangents may follow JAX's convention or PyTorch's.

    Args:
        vjp: `vjp(g, *primals)` returns `(g(*primals), pullback)`, as `jax.vjp` does. If the
            pullback has an `nbytes`, that counts towards the memory that an op keeps for `grad`.
        jvp: `jvp(g, primals, tangents)` returns `(g(*primals), tangents)`, as `jax.jvp` does.
            It serves first derivatives. Without it, forward mode is a `vjp` of the `vjp`.
        wrap: Makes the library's array of a NumPy or device array.
        unwrap: The inverse of `wrap`.

    Example:
        >>> Autodiff(vjp=library.vjp, wrap=library.array, unwrap=lambda array: array.numpy())
    """

    vjp: Callable[..., Any]
    jvp: Callable[..., Any] | None = None
    wrap: Callable[[Any], Any] | None = None
    unwrap: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        for keyword, value in vars(self).items():
            if not callable(value) and (value is not None or keyword == "vjp"):
                raise TypeError(f"Autodiff: {keyword} must be a function, not {value!r}.")


class LibraryFunction(UserFunction):
    """Runs `f` on another library's arrays. The same object is the code of all its derivatives.

    Attributes:
        keeps_pullback: Under `grad`, `f` runs inside the library's `vjp`, and its one residual is
            the token of the pullback.
    """

    returns_results = takes_keys = works_once_per_point = True

    def __init__(
        self,
        function: Callable[..., Any],
        library: Autodiff,
        batcher: Batcher | None,
        keeps_pullback: bool,
    ) -> None:
        super().__init__(function)
        self._library, self._batcher, self.keeps_pullback = library, batcher, keeps_pullback
        self._wrap, self._unwrap = library.wrap or _identity, library.unwrap or _identity
        self._pullbacks = Pullbacks(self.name)

    def trial(self, args: Any, kwargs: dict[str, Any]) -> Any:
        args = jax.tree.map(lambda x: self._wrap(x) if isinstance(x, np.ndarray) else x, args)
        returned = self.function(*args, **kwargs)
        returned = jax.tree.map(self._unwrap, returned)
        return (returned, None) if self.keeps_pullback else returned

    def python_call(self, spec: KernelSpec) -> PythonCall:
        tree = spec.result_tree if self.keeps_pullback else spec.output_tree
        store = Store(tree, "result", declared_by="out=")
        f = functools.partial(
            self._leaves, Kwargs(spec.kwargs).applied_to(self.function), store, spec
        )
        if spec.role != F:
            n_outputs = len(spec.diff_arguments if spec.role.is_reverse else spec.diff_results)
            noun = "cotangents" if spec.role.is_reverse else "tangents"
            store = Store(jax.tree.structure([0] * n_outputs), noun, take_real=True)
            # `_derivative` copies the arrays that it hands to the library. If a kept pullback is
            # used, the arguments are not handed over at all, and copying them here would be wasted.
            return PythonCall(
                functools.partial(self._derivative, f, store), spec, copies=Copies.NONE
            )
        run = functools.partial(self._value, f, store, {})
        records = self.keeps_pullback and spec.needs_residuals
        return PythonCall(run, spec, copies=Copies.ALL if records else None)

    def _leaves(
        self, f: Callable[..., Any], store: Store, spec: KernelSpec, arrays: Arrays
    ) -> list[Any]:
        args = spec.argument_tree.unflatten(
            generators_for(arrays, spec.keys) if spec.keys else arrays
        )
        if self._batcher and spec.batch_rank:
            returned = call_batched(self._batcher, f, args, spec.batch_rank)
        else:
            returned = f(*args)
        return store.leaves(returned)

    def _wrapped(self, arrays: Arrays, spec: KernelSpec) -> list[Any]:
        if not spec.keys:
            return list(map(self._wrap, arrays))
        return [x if i in spec.keys else self._wrap(x) for i, x in enumerate(arrays)]

    def _flat(
        self, f: Callable[..., Any], spec: KernelSpec, arrays: Arrays
    ) -> tuple[Flat, tuple[Any, ...]]:
        """`f` as a function of the arguments that have tangents, and those arguments."""
        wrapped = self._wrapped(arrays, spec)

        def g(*values: Any) -> tuple[Any, ...]:
            given = dict(zip(spec.diff_arguments, values))
            leaves = f([given.get(i, x) for i, x in enumerate(wrapped)])
            return tuple([leaves[k] for k in spec.diff_results])

        return g, tuple(wrapped[i] for i in spec.diff_arguments)

    def _value(
        self,
        f: Callable[..., Any],
        store: Store,
        pullback_sizes: dict[Any, int],
        out: Arrays,
        args: Arrays,
        spec: KernelSpec,
    ) -> None:
        if spec.batch_rank and 0 in out[0].shape[: spec.batch_rank]:
            return
        # A library's vjp can only return floats, so it is not used if some result is not one.
        all_have_tangents = len(spec.diff_results) == spec.result_tree.num_leaves
        if self.keeps_pullback and spec.needs_residuals and all_have_tangents:
            g, primals = self._flat(f, spec, args)
            leaves, pullback = self._library.vjp(g, *primals)
            # Measuring a pullback's size is slow, so it is done once for each set of shapes.
            shapes = tuple([array.shape for array in args])
            if shapes not in pullback_sizes:
                arrays = sum(array.nbytes for array in (*args, *out))
                pullback_sizes[shapes] = max(arrays, getattr(pullback, "nbytes", 0))
            with self._pullbacks.lock:
                self._pullbacks.keep((pullback, spec.batch_rank), out[-1], pullback_sizes[shapes])
        else:
            leaves = f(self._wrapped(args, spec))
            if self.keeps_pullback:
                out[-1][...] = 0
        store.fill(list(map(self._unwrap, leaves)), out)

    def _derivative(
        self, f: Callable[..., Any], store: Store, out: Arrays, args: Arrays, spec: KernelSpec
    ) -> None:
        starts = [*spec.seed_starts, len(args)]
        groups = [
            list(map(_copy_if_view, args[start:end])) for start, end in itertools.pairwise(starts)
        ]
        cotangents = groups.pop() if spec.role.is_reverse else None
        point = list(args[: spec.n_primals])
        was_broadcast = not spec.on_device and _broadcast_to_seeds(
            spec, point, groups, cotangents, out
        )

        if self.keeps_pullback and cotangents is not None and not groups and not was_broadcast:
            values = self._use_kept_pullback(f, point, args, cotangents, spec)
        else:
            if self.keeps_pullback:
                with self._pullbacks.lock:
                    self._pullbacks.drop(args[spec.seed_starts[0] - 1])
            g, primals = self._flat(f, spec, list(map(_copy_if_view, point)))
            tangents = [tuple(map(self._wrap, group)) for group in groups]
            if cotangents is None:
                values = list(map(self._unwrap, self._forward(g, primals, tangents, out)))
            else:
                pullback = functools.partial(self._reverse, g, primals, tangents)
                values = self._pull_back(pullback, cotangents, out)
        store.fill(list(map(_summed_to, values, out)), out)

    def _use_kept_pullback(
        self,
        f: Callable[..., Any],
        point: list[Any],
        args: Arrays,
        cotangents: Arrays,
        spec: KernelSpec,
    ) -> list[Any]:
        def remake() -> Any:
            # The pullback may outlive XLA's buffers.
            g, primals = self._flat(f, spec, list(map(np.array, point)))
            return self._library.vjp(g, *primals)[1], spec.batch_rank

        with self._pullbacks.lock:
            pullback, rank = self._pullbacks.take(args[spec.seed_starts[0] - 1], remake)
            if rank != spec.batch_rank:  # a vmap of one row, as in jacrev of a scalar, adds an axis
                pullback = remake()[0]
            return self._pull_back(pullback, cotangents, point)

    def _reverse(
        self, g: Flat, primals: Arrays, tangents: Sequence[Arrays], cotangents: Arrays
    ) -> tuple[Any, ...]:
        """The gradient of <w, D^k g(x)[v_1, ..., v_k]>, for the cotangents w and the tangents v.

        The gradient of <w, g(x)> is a function of x, and pulling v_1 back through that gives the
        case k = 1, and so on. So each order takes one backward pass. A library's forward rules are
        not used, since they are often not made to be differentiated again.
        """

        def gradient(function: Flat, seeds: Arrays, *x: Any) -> tuple[Any, ...]:
            return tuple(self._library.vjp(function, *x)[1](seeds))

        for seeds in (cotangents, *tangents):
            g = functools.partial(gradient, g, seeds)
        return g(*primals)

    def _forward(self, g: Flat, primals: Arrays, tangents: Sequence[Arrays], out: Arrays) -> Arrays:
        """D^k g(x)[v_1, ..., v_k], which has the shapes of `out`."""
        *others, last = tangents
        if self._library.jvp and not others:
            return self._library.jvp(g, primals, last)[1]
        # Reverse mode is linear in the cotangents, so its vjp with respect to them is forward mode,
        # whatever their values. Small values are chosen, so that code which clips its gradients
        # does not clip these.
        small = [self._wrap(np.full(array.shape, 2.0**-20, array.dtype)) for array in out]
        transpose = self._library.vjp(lambda *w: self._reverse(g, primals, others, w), *small)[1]
        return transpose(last)

    def _pull_back(self, pullback: Any, cotangents: Arrays, others: Arrays) -> list[Any]:
        seeds = tuple(map(self._wrap, cotangents))
        if any(array.dtype.kind == "c" for array in (*cotangents, *others)) and self._conjugates:
            values = pullback(tuple(seed.conj() for seed in seeds))
            return [self._unwrap(value.conj()) for value in values]
        return list(map(self._unwrap, pullback(seeds)))

    @functools.cached_property
    def _conjugates(self) -> bool:
        """Whether the library's vjp is the adjoint, as PyTorch's is, and not the transpose."""
        point, seed = (self._wrap(np.array(value, np.complex64)) for value in (1j, 1))
        (slope,) = self._library.vjp(lambda z: (z * z,), point)[1]((seed,))
        return complex(slope).imag < 0


def _copy_if_view(array: Any) -> Any:
    """A copy of a view of XLA's memory. An array on a GPU stays as it is."""
    return array.copy() if isinstance(array, np.ndarray) and not array.flags.writeable else array


def _identity(array: Any) -> Any:
    return array


def _broadcast_to_seeds(
    spec: KernelSpec,
    point: list[Any],
    groups: list[list[Any]],
    cotangents: list[Any] | None,
    out: Arrays,
) -> bool:
    """Under `vmap`, gives each argument the batch axes of its seeds. True if one lacked any.

    An argument that all rows share stays as it is, so that the library sums its cotangent.
    """
    n, before = spec.batch_rank, [array.shape for array in point]
    for k, i in enumerate(spec.diff_arguments):
        related = [point[i], *(group[k] for group in groups), *([out[k]] if cotangents else [])]
        if len(shapes := {array.shape for array in related}) > 1:
            point[i] = _broadcast(point[i], np.broadcast_shapes(*shapes))
    if n:  # f must also be run along a level that only the cotangents have
        arrays = [
            *point,
            *(array for group in groups for array in group),
            *(cotangents or ()),
            *out,
        ]
        batch = np.broadcast_shapes(*(array.shape[:n] for array in arrays))
        reached = np.broadcast_shapes(*(array.shape[:n] for array in point))
        lacking = [full if size != full else 1 for size, full in zip(reached, batch)]
        first = point[spec.diff_arguments[0]]
        shape = np.broadcast_shapes(first.shape[:n], lacking) + first.shape[n:]
        point[spec.diff_arguments[0]] = _broadcast(first, shape)
        if cotangents:
            cotangents[:] = [_broadcast(array, batch + array.shape[n:]) for array in cotangents]
    for group in groups:
        group[:] = [_broadcast(x, point[i].shape) for x, i in zip(group, spec.diff_arguments)]
    return before != [array.shape for array in point]


def _broadcast(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array if array.shape == shape else np.broadcast_to(array, shape).copy()


def _summed_to(value: Any, target: Any) -> Any:
    shape = tuple(getattr(value, "shape", ()))
    if shape == target.shape or len(shape) != len(target.shape):
        return value
    summed = [axis for axis, (size, kept) in enumerate(zip(shape, target.shape)) if kept == 1]
    return value.sum(tuple(summed), keepdims=True)


class LibrarySource(Source):
    """The source for `autodiff=`. Rules that the user wrote for the op still get NumPy arrays."""

    name = "autodiff"

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._library, batching = options["autodiff"], options.get("batching")
        self._batcher = batching if callable(batching) else None
        # The library's pullback takes the place of residuals, unless something else reads those.
        is_alone = all(options.get(key) is None for key in ("residuals", "jvp", "vjp", "jacobian"))
        self.keeps_token = is_alone and options.get("device") != "cuda" and callable(options["f"])

    def adapt(self, f: Callable[..., Any]) -> Code:
        return LibraryFunction(f, self._library, self._batcher, self.keeps_token)

    def validate(self, definition: Definition) -> None:
        if not all(isinstance(code, LibraryFunction) for code in definition.given[F].values()):
            raise TypeError(
                f"{definition.label}: a jaxbind.Autodiff needs f to be a Python function."
            )

    def code(self, definition: Definition, role: Role, platform: str) -> Code | None:
        return definition.given[F].get(platform) if role.order else None

    def batching(self, definition: Definition, role: Role, usual: Strategy) -> Strategy:
        if not usual.tells_rank:
            return usual
        # A GPU's arrays cannot be broadcast or summed outside their library.
        on_host = "cuda" not in definition.given[F]
        return Leading(
            tells_rank=True, sums_rows=on_host and role.is_reverse, broadcasts=not on_host
        )
