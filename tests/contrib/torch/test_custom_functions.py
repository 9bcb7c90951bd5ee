"""A custom `autograd.Function` gives the right derivative of each order, or an error."""

import jax
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run, slope
from support.requirements import require

import jaxbind

require("torch")
import torch  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402

X = np.array([0.3, -0.5, 0.9])

SECOND_ORDER = [
    lambda f, outer=outer, inner=inner: outer(inner(f))
    for outer in (jax.jacfwd, jax.jacrev)
    for inner in (jax.jacfwd, jax.jacrev)
]


def custom(forward, backward):
    """A custom function. `forward(context, x)` saves what `backward` reads."""
    methods = {"forward": forward, "backward": backward}
    kind = type(
        "Custom", (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()}
    )
    return lambda x: kind.apply(x)


def saving_input(f):
    return lambda context, x: (context.save_for_backward(x), f(x))[1]


def saved(context):
    return context.saved_tensors[0]


def test_a_custom_backward_in_pytorch_gives_every_order():
    op = wrap(custom(saving_input(lambda x: x**3), lambda c, seed: 3 * saved(c) ** 2 * seed))
    assert [second(op)(2.0) for second in SECOND_ORDER] == pytest.approx([12] * 4)
    assert jax.grad(slope(jax.grad(op)))(2.0) == pytest.approx(6)


def stash_on_context(context, x):
    context.slope = 3 * x**2
    return x**3


def save_an_intermediate(context, x):
    context.save_for_backward(x, x**2)
    return x**3


def half_without_graph(context, seed):
    x, square = context.saved_tensors
    return (x**2 + 2 * square) * seed


@pytest.mark.parametrize(
    "cube",
    [
        custom(saving_input(lambda x: x**3), lambda c, seed: 3 * saved(c).detach() ** 2 * seed),
        custom(stash_on_context, lambda c, seed: c.slope * seed),
        custom(save_an_intermediate, half_without_graph),
        custom(
            saving_input(lambda x: x**3),
            lambda c, seed: (saved(c) ** 2 + 2 * saved(c).detach() ** 2) * seed,
        ),
    ],
    ids=["detached", "on the context", "an intermediate", "in part"],
)
def test_a_backward_that_hides_the_point_gives_only_the_first_order(cube):
    op = wrap(lambda x: torch.sin(cube(x)))
    for mode in (jax.jacfwd, jax.jacrev):
        assert_trees_close(mode(op)(X), np.diag(3 * X**2 * np.cos(X**3)))
    for second in SECOND_ORDER[::3]:
        with pytest.raises(
            ERRORS_AFTER_SUCCESS, match="Function Custom uses values that depend on its inputs"
        ):
            run(second(op), X)
    assert any("second" in entry.name for entry in jaxbind.check(op, X).skipped)


@pytest.mark.parametrize(
    "backward",
    [
        lambda c, seed: torch.from_numpy(2 * seed.detach().numpy()),
        lambda c, seed: seed + seed.detach(),
        torch.autograd.function.once_differentiable(lambda c, seed: 2 * seed),
    ],
    ids=["numpy", "in part", "once_differentiable"],
)
def test_a_backward_that_hides_its_seed_gives_only_grad(backward):
    double = custom(lambda context, x: 2 * x, backward)
    # At its minimum, the seed that reaches the custom function is zero.
    op = wrap(lambda x: ((double(x) - 2 * torch.tensor(X)) ** 2).sum())
    assert_trees_close(jax.grad(op)(2 * X), 8 * X)
    for other in (slope(op), jax.hessian(op)):
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="Function Custom cannot be differentiated"):
            run(other, X)


@pytest.mark.parametrize("factor", [1, 2], ids=["right", "wrong"])
def test_forward_mode_takes_the_jvp_of_a_function_that_leaves_pytorch(factor):
    class Sine(torch.autograd.Function):
        forward = staticmethod(lambda x: torch.from_numpy(np.sin(x.detach().numpy())))
        jvp = staticmethod(lambda c, seed: factor * saved(c).cos() * seed)

        @staticmethod
        def setup_context(context, inputs, output):
            context.save_for_backward(*inputs)
            context.save_for_forward(*inputs)

        @staticmethod
        def backward(context, seed):
            return torch.from_numpy(np.cos(saved(context).detach().numpy()) * seed.detach().numpy())

    op = wrap(lambda x: Sine.apply(x))
    if factor == 1:
        assert_trees_close(slope(op)(X), np.cos(X))
    else:
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="disagrees with that of the backward pass"):
            run(slope(op), X)


def test_masks_stop_gradients_and_unused_heads_are_no_fault():
    relu = custom(saving_input(torch.relu), lambda c, seed: seed * (saved(c) > 0))
    straight_through = custom(lambda c, x: x.round(), lambda c, seed: seed)

    def model(x):
        head = relu(x) ** 2 + straight_through(x) ** 2 * x.detach()
        return head, x.detach(), x**2

    def twin(x):
        rounded = x + jax.lax.stop_gradient(x.round() - x)
        return jax.nn.relu(x) ** 2 + rounded**2 * jax.lax.stop_gradient(x)

    op, x = wrap(model), np.append(X, 0)
    for second in SECOND_ORDER[::3]:
        assert_trees_close(second(lambda x: op(x)[0])(x), second(twin)(x))


def test_a_backward_with_one_cotangent_outside_the_graph_gives_only_the_first_order():
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda c, x, w: (c.save_for_backward(x, w), x * x * w)[1])

        @staticmethod
        def backward(context, seed):
            x, w = context.saved_tensors
            with torch.no_grad():
                square = x * x
            return seed * 2 * x * w, seed * square

    with pytest.raises(ERRORS_AFTER_SUCCESS, match="Product uses values that depend on its inputs"):
        run(jax.hessian(wrap(lambda x, w: Product.apply(x, w)), (0, 1)), 0.3, 2.0)
