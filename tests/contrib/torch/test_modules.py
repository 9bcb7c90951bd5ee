"""A module's derivatives follow the parameters of the call, however its layers reach them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run, slope, total
from support.requirements import require

require("torch")
import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402

X = np.array([0.3, -0.5, 0.9])
ROWS = np.outer([1.0, -0.5, 2.0], X)


class Scaled(nn.Module):
    """`how` says how it reaches its parameter."""

    def __init__(self, how, requires_grad=True):
        super().__init__()
        self.how, self.scale = how, nn.Parameter(torch.ones(3).double(), requires_grad)
        self.closure, self.listed, self.derived = lambda: self.scale, [self.scale], 1 * self.scale
        self.stored = {}
        self.register_buffer("buffer", None, persistent=False)
        self.normal, self.cache = torch.distributions.Normal(self.scale, 1), None
        if how == "hook":
            self.register_forward_hook(lambda layer, args, result: result * self.scale)

    def forward(self, x):
        if self.cache is None:
            self.cache = 1 * self.scale
        if self.how == "buffer" and self.buffer is None:
            self.buffer = 1 * self.scale
        ways = {
            "closure": self.closure,
            "list": lambda: torch.stack(self.listed)[0],
            "detached": lambda: self.closure().detach(),
            "derived": lambda: self.derived,
            "distribution": lambda: self.normal.mean,
            "hook": lambda: 1,
            "cache": lambda: self.cache,
            "dict": lambda: self.stored.setdefault("scale", 1 * self.scale),
            "buffer": lambda: self.buffer,
            "as a model": lambda: self.scale.to(self.listed[0]) + torch.zeros_like(self.listed[0]),
            "branch": lambda: self.closure() if x[0] > 0 else self.scale,
        }
        return x * ways[self.how]()


@pytest.mark.parametrize(
    ("how", "requires_grad"),
    [
        *(
            (how, True)
            for how in ("closure", "list", "detached", "derived", "distribution", "hook")
        ),
        ("closure", False),
        ("branch", True),
    ],
)
def test_a_modules_own_parameter_is_an_error_that_names_it(how, requires_grad):
    for transform in (lambda f: f, lambda f: jax.grad(total(f))):
        apply, params = wrap(Scaled(how, requires_grad))
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="uses its own parameter 'scale'"):
            run(transform(apply), params, X)


@pytest.mark.parametrize("how", ["cache", "dict", "buffer", "as a model"])
def test_a_weight_that_a_module_caches_follows_the_parameters(how):
    apply, _ = wrap(Scaled(how))
    for scale in (X, 2 * X):
        value, gradient = jax.value_and_grad(total(apply))({"scale": scale}, X)
        assert_trees_close((value, gradient), (scale @ X, {"scale": X}))


class Checkpointed(nn.Module):
    def __init__(self, is_reentrant):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).double()
        self.is_reentrant = is_reentrant

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=self.is_reentrant)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_runs_again_with_the_parameters_of_its_call(is_reentrant):
    module = Checkpointed(is_reentrant)
    apply, params = wrap(module)
    trained = jax.tree.map(lambda p: 3 * p, params)
    ensemble = jax.tree.map(lambda p: jnp.stack([p, -2 * p]), params)

    def program(f):
        def chain(p, q):
            return f(q, f(p, X)).sum()

        of_ensemble = total(lambda p: jax.vmap(f, (0, None))(p, X))
        first = jax.grad(chain, (0, 1))(params, trained), jax.grad(of_ensemble)(ensemble)
        if is_reentrant:  # PyTorch has no higher order for it
            return first
        return first, slope(lambda x: f(trained, x))(X), jax.hessian(of_ensemble)(ensemble)

    expected = program(lambda p, x: jnp.tanh(p["block.0.weight"] @ x + p["block.0.bias"]))
    assert_trees_close(program(apply), expected)
    assert all(tensor.grad is None for tensor in module.parameters())


def test_a_checkpoint_reads_the_attributes_that_its_call_has_set():
    class Conditioned(nn.Module):
        factor = 1.0

        def forward(self, x, factor):
            self.factor = 2 * factor
            return checkpoint(lambda x: torch.sin(self.factor * x), x, use_reentrant=False)

    apply, params = wrap(Conditioned())

    def program(f):
        return jax.grad(f, (0, 1))(0.3, 1.5), jax.grad(total(jax.vmap(f)), (0, 1))(X, 2 * X)

    expected = program(lambda x, factor: jnp.sin(2 * factor * x))
    assert_trees_close(program(lambda *args: apply(params, *args)), expected)


@pytest.mark.parametrize("layer", [nn.LSTM(3, 2), nn.TransformerEncoderLayer(3, 1, 4, 0.0)])
def test_forward_mode_of_layers_that_are_fused_in_float32(layer, x64_off):
    apply, params = wrap(layer.eval())
    f = lambda x: jax.tree.leaves(apply(params, x[:, None]))[0]  # noqa: E731
    assert_trees_close(jax.jacfwd(f)(ROWS), jax.jacrev(f)(ROWS), 1e-4)


def test_a_layer_that_changes_its_parameter_leaves_the_callers_alone():
    apply, params = wrap(nn.Embedding(600, 512, max_norm=1.0))
    before, rows = np.array(params["weight"]), jnp.array([0, 5])
    for _ in range(3):
        run(apply, params, rows)
        run(jax.jvp, lambda p: apply(p, rows), (params,), (params,))
    np.testing.assert_array_equal(params["weight"], before)


def test_a_keyword_that_turns_dropout_on_is_refused():
    op = wrap(lambda x, training: nn.functional.dropout(x, training=training))
    assert_trees_close(op(X, training=False), X)
    with pytest.raises(ValueError, match="draws random numbers"):
        op(X, training=True)


def test_padded_positions_have_the_values_that_are_differentiated():
    layer = nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True)
    module = nn.TransformerEncoder(layer, 1).double().eval()
    apply, params = wrap(module)
    x, mask = np.arange(12.0).reshape(1, 3, 4), np.array([[False, False, True]])
    expected = module(torch.tensor(x), src_key_padding_mask=torch.tensor(mask)).detach().numpy()
    assert_trees_close(apply(params, x, src_key_padding_mask=mask), expected)
