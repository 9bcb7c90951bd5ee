"""The function API: ordinary functions that take and return pytrees of arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from .._derivatives.autodiff import Autodiff
from .._derivatives.differences import Differences
from .._kernels.code import Code
from .._kernels.definition import UserCode
from .._kernels.python.batching_function import Batcher
from .._kernels.python.objects import TOKEN, ObjectResiduals
from .._kernels.python.tree_function import TreeFunction
from .._kernels.role import JVP, TRANSPOSE, VJP, F
from .function_ops import BoundOp, LinearOp
from .options import WorkersOption, define

Batching = Literal["sequential", "expand_dims", "broadcast_all"] | Batcher


def bind(
    f: UserCode,
    *,
    out: Any = None,
    residuals: Any = None,
    jvp: UserCode | None = None,
    vjp: UserCode | None = None,
    jax_jvp: Callable[..., Any] | None = None,
    jacobian: Callable[..., Any] | None = None,
    autodiff: Autodiff | Literal["enzyme"] | None = None,
    finite_differences: bool | float | Differences = False,
    fixed: int | Sequence[int] = (),
    batching: Batching = "sequential",
    inplace: bool = False,
    device: str = "host",
    thread_safe: bool | None = False,
    name: str | None = None,
    calls_jax: bool | None = None,
    workers: WorkersOption = None,
    on_error: Literal["raise", "nan"] = "raise",
    timeout: float | None = None,
) -> Callable[..., Any]:
    """Make a JAX operation of a function on NumPy arrays, or of a native kernel.

    Args:
        f: `f(*args, **kwargs)` takes and returns pytrees of arrays. The kwargs are static. It
            may write into its arguments. A key from `jax.random.key` arrives as a
            `numpy.random.Generator`.
        out: The result's shapes and dtypes: a pytree of things that have both; a function
            `out(*args, **kwargs)` that returns one; or `"infer"`, which calls `f` on zeros. By
            default the result is like the first argument that is not fixed.
        residuals: What the rules need from the forward run, described as `out` is. `f` then
            returns `(result, residuals)`, and the rules get that pair as `out`. With `object`,
            the residual is any Python object, such as a factorisation. If `f` has a parameter
            `need_residuals`, that is False when no rule will read them, and it may return None.
        jvp: `jvp(args, out, tangents, **kwargs)` returns the result's tangent, for forward mode.
            `tangents` has one entry for each argument that is not fixed.
        vjp: `vjp(args, out, cotangent, **kwargs)` returns a tuple with one cotangent for each
            argument that is not fixed, for reverse mode. If it has a parameter `needed`, it gets a
            bool for each entry, and may return None for those that are False.
        jax_jvp: Like `jvp`, but written in JAX. It may call this op, and gives both modes at any
            order.
        jacobian: `jacobian(args, out, **kwargs)` returns what `jax.jacobian` would, with `argnums`
            the tuple of the arguments that are not fixed. One call serves both modes at a point.
        autodiff: A `jaxbind.Autodiff`: another library differentiates `f`, to any order. Or
            `"enzyme"`, if `f` is a routine: two orders are generated from its source.
        finite_differences: True, a `Differences` or a relative step. Differences then supply a
            missing rule, and the second derivative.
        fixed: The positions of the arguments that are not differentiable.
        batching: How the functions serve `vmap`; the values of JAX's `vmap_method`. Or a function
            `batching(f, in_axes)` that returns `f` for one more batch axis, such as
            `torch.func.vmap`.
        inplace: The functions write into arrays that they get as `out=`, or for the rules as
            `into=`. Nothing is copied, and their arguments are read-only.
        device: `"host"` or `"cpu"` passes NumPy arrays. `"cuda"` passes GPU arrays, by DLPack.
        thread_safe: Whether the functions may run on several threads at once.
        name: Shown in jaxprs, profiles and errors; lets an exported program find the op.
        calls_jax: Whether the functions call JAX themselves. If they do, a program must keep its
            caller waiting, and stays out of the persistent cache. By default it keeps it waiting
            unless that cache is on.
        workers: A number of processes (-1: one for each core), or a
            `concurrent.futures.Executor`. The rows of a `vmap` and the points of finite
            differences run on them.
        on_error: With `"nan"`, a row that raises, crashes its worker or times out gives NaN (0 for
            integers, False for booleans), and the other rows stand.
        timeout: Seconds for one row, after which its process and that process's children are
            ended. It needs a number as `workers`, and alone it means `workers=1`.

    Returns:
        The op. `op(*args, **kwargs)` takes and returns pytrees of JAX arrays.

    Raises:
        TypeError: A function is not callable, or an option has the wrong type.
        ValueError: Two options do not go together, such as `jax_jvp` and `vjp`.

    Example:
        >>> sine = jaxbind.bind(np.sin, vjp=lambda args, out, c: (np.cos(args[0]) * c,))
        >>> print(jax.grad(sine)(0.0))
        1.0
    """
    recipe = functools.partial(bind, **locals())
    adapt = _adapter(batching, inplace)
    if residuals is object:
        adapt = ObjectResiduals(f)  # type: ignore[arg-type]
    definition = define({F: f, JVP: jvp, VJP: vjp}, adapt, recipe.keywords)
    if residuals is object or any(source.keeps_token for source in definition.sources.values()):
        residuals = TOKEN
    return BoundOp(definition, recipe, out, residuals, fixed, jax_jvp=jax_jvp)


def linear(
    f: UserCode,
    *,
    transpose: UserCode | None = None,
    adjoint: UserCode | None = None,
    out: Any = None,
    fixed: int | Sequence[int] = (),
    batching: Batching = "sequential",
    inplace: bool = False,
    device: str = "host",
    thread_safe: bool | None = False,
    name: str | None = None,
    calls_jax: bool | None = None,
    workers: WorkersOption = None,
    on_error: Literal["raise", "nan"] = "raise",
    timeout: float | None = None,
) -> Callable[..., Any]:
    """Make a JAX operation, with derivatives of any order, of a linear function.

    Args:
        f: Jointly linear, as `x + y` is, in the arguments that are not fixed.
        transpose: `transpose(*fixed_args, cotangent, **kwargs)` returns the linear argument's
            cotangent, or a tuple for several. If it has a parameter `like`, it gets their shapes
            and dtypes there. A parameter `needed` works as for a `vjp`.
        adjoint: Instead of `transpose`: the conjugate transpose, with the same signature.

    The other arguments, and the result, are those of `bind`.

    Raises:
        ValueError: Both `transpose` and `adjoint` are given.

    Example:
        >>> flip = jaxbind.linear(np.flip, transpose=np.flip)
        >>> print(jax.grad(lambda x: flip(x)[0])(jnp.ones(3)))
        [0. 0. 1.]
    """
    recipe = functools.partial(linear, **locals())
    codes = {F: f, TRANSPOSE: transpose if adjoint is None else adjoint}
    definition = define(codes, _adapter(batching, inplace), recipe.keywords)
    return LinearOp(definition, recipe, out, None, fixed, is_adjoint=adjoint is not None)


def _adapter(batching: Batching, inplace: bool) -> Callable[..., Code]:
    return functools.partial(
        TreeFunction, inplace=inplace, batcher=batching if callable(batching) else None
    )
