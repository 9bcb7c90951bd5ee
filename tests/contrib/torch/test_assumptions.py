"""`wrap` gives the right derivative or an error, where PyTorch's graph is not what it seems."""

import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import assert_trees_close, run
from support.requirements import require

import jaxbind
from jaxbind._kernels.python import objects

require("torch")
import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402

X = np.array([0.3, -0.5, 0.9])
ROWS = np.outer([1.0, -0.5, 2.0], X)
FAILURES = (jax.errors.JaxRuntimeError, ValueError)
SECOND_ORDER = [
    lambda f, outer=outer, inner=inner: outer(inner(f))
    for outer in (jax.jacfwd, jax.jacrev)
    for inner in (jax.jacfwd, jax.jacrev)
]


def total(f):
    return lambda *args: f(*args).sum()


def slope(f):
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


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


def test_a_pickle_of_version_2_1_has_the_right_hessian():
    apply, sine = pickle.loads(Path(__file__).with_name("stored_v2.pickle").read_bytes())
    net = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 1)).double()
    params = wrap(net)[1]
    expected = torch.autograd.functional.hessian(lambda x: net(x)[0], torch.tensor(X))
    assert_trees_close(jax.hessian(lambda x: apply(params, x)[0])(X), expected.numpy())
    assert_trees_close(jax.grad(jax.grad(sine))(0.3), -np.sin(0.3))


def test_torch_func_as_autodiff_has_the_right_hessian_too():
    library = jaxbind.Autodiff(
        vjp=torch.func.vjp,
        jvp=torch.func.jvp,
        wrap=torch.tensor,
        unwrap=lambda t: t.numpy(force=True),
    )
    op = jaxbind.bind(lambda a: torch.linalg.slogdet(a)[1], out="infer", autodiff=library)
    a = ROWS + 2 * np.eye(3)
    assert_trees_close(jax.hessian(op)(a), jax.hessian(lambda a: jnp.linalg.slogdet(a)[1])(a))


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
        with pytest.raises(FAILURES, match="Function Custom uses values that depend on its inputs"):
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
        with pytest.raises(FAILURES, match="Function Custom cannot be differentiated"):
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
        with pytest.raises(FAILURES, match="disagrees with that of the backward pass"):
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


def test_a_hook_that_clips_gradients_leaves_forward_mode_alone():
    def f(x):
        y = 3 * x
        if y.requires_grad:
            y.register_hook(lambda seed: seed.clamp(-0.1, 0.1))
        return y**2

    assert_trees_close(slope(wrap(f))(X), 18 * X)


@pytest.mark.parametrize(
    "f",
    [
        torch.no_grad()(torch.sin),
        torch.inference_mode()(torch.sin),
        lambda x: x.sin().detach(),
        lambda x: (1e30 + x).detach(),
        torch.special.bessel_j0,
        lambda x: x.detach() * torch.ones(3, requires_grad=True),
    ],
    ids=["no_grad", "inference_mode", "detached", "lost in rounding", "no rule", "another graph"],
)
def test_a_result_without_a_graph_is_an_error(f):
    op = wrap(f)
    for derivative in (jax.grad(total(op)), slope(op), jax.hessian(op), jax.vmap(jax.jacrev(op))):
        with pytest.raises(FAILURES, match="no result has a graph"):
            run(derivative, ROWS)
    as_constant = jax.grad(lambda x: (x * jax.lax.stop_gradient(op(x))).sum())(X)
    assert_trees_close(as_constant, op(X))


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
        with pytest.raises(FAILURES, match="uses its own parameter 'scale'"):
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


def test_a_branch_that_is_constant_has_the_slope_zero():
    penalty = wrap(lambda x: (x - 1) ** 2 if x > 1 else torch.zeros_like(x))
    for derivative in (jax.grad(penalty), slope(penalty)):
        assert [derivative(x) for x in (0.5, 1.0, 2.0)] == [0, 0, 2]
    assert_trees_close(jax.vmap(jax.hessian(penalty))(X), 0 * X)


def test_forward_mode_masks_missing_data():
    observed = torch.tensor([1, np.nan, 2])
    op = wrap(lambda x: torch.nansum((x - observed) ** 2))
    assert_trees_close(jax.jacfwd(op)(X), 2 * (X - [1, X[1], 2]))


def test_a_backward_with_one_cotangent_outside_the_graph_gives_only_the_first_order():
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda c, x, w: (c.save_for_backward(x, w), x * x * w)[1])

        @staticmethod
        def backward(context, seed):
            x, w = context.saved_tensors
            with torch.no_grad():
                square = x * x
            return seed * 2 * x * w, seed * square

    with pytest.raises(FAILURES, match="Product uses values that depend on its inputs"):
        run(jax.hessian(wrap(lambda x, w: Product.apply(x, w)), (0, 1)), 0.3, 2.0)


def switches():
    backends = torch.backends
    fused = backends.cuda.flash_sdp_enabled(), backends.mha.get_fastpath_enabled()
    return *fused, backends.mkldnn.enabled, backends.cudnn.enabled


def test_forward_mode_on_several_threads():
    both_inside = threading.Barrier(2, timeout=60)

    def on_a_thread(seconds):
        def f(x):
            y = torch.sin(x)
            both_inside.wait()
            time.sleep(seconds)
            return y * x

        return run(jax.jit(slope(wrap(f, out=lambda x: x))), X)

    before = switches()
    with ThreadPoolExecutor(2) as pool:
        slopes = list(pool.map(on_a_thread, [0, 0.1]))
    assert_trees_close(slopes, [np.cos(X) * X + np.sin(X)] * 2)
    assert switches() == before == (True,) * 4


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_the_callers_modes_have_no_effect(mode, x64_off):
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh()).eval()

    def program():
        apply, params = wrap(module)
        f = total(lambda x: apply(params, x))
        return jax.block_until_ready([g(ROWS) for g in (f, jax.grad(f), slope(jax.grad(f)))])

    with mode():
        actual = program()
    assert_trees_close(actual, program(), 0)


@pytest.mark.parametrize("layer", [nn.LSTM(3, 2), nn.TransformerEncoderLayer(3, 1, 4, 0.0)])
def test_forward_mode_of_layers_that_are_fused_in_float32(layer, x64_off):
    apply, params = wrap(layer.eval())
    f = lambda x: jax.tree.leaves(apply(params, x[:, None]))[0]  # noqa: E731
    assert_trees_close(jax.jacfwd(f)(ROWS), jax.jacrev(f)(ROWS), 1e-4)


@pytest.mark.parametrize("by_attribute", [False, True])
def test_a_model_that_calls_autograd_inside(by_attribute):
    def force(x):
        if by_attribute:
            x.requires_grad = True
        energy = (nn.functional.layer_norm(x.requires_grad_(), (3,)) * x).sum()
        return -torch.autograd.grad(energy, x, create_graph=True)[0]

    def program(f):
        modes = (lambda f: f, jax.jacfwd, jax.jacrev, lambda f: slope(slope(f)), jax.hessian)
        return [mode(f)(X) for mode in modes], jax.vmap(jax.jacrev(f))(ROWS)

    twin = jax.grad(lambda x: -((x - x.mean()) / jnp.sqrt(x.var() + 1e-5) * x).sum())
    assert_trees_close(program(wrap(force)), program(twin), 1e-9)


def test_a_layer_that_changes_its_parameter_leaves_the_callers_alone():
    apply, params = wrap(nn.Embedding(600, 512, max_norm=1.0))
    before, rows = np.array(params["weight"]), jnp.array([0, 5])
    for _ in range(3):
        run(apply, params, rows)
        run(jax.jvp, lambda p: apply(p, rows), (params,), (params,))
    np.testing.assert_array_equal(params["weight"], before)


def test_a_sparse_gradient_of_a_function():
    op = wrap(lambda table, rows: nn.functional.embedding(rows, table, sparse=True))
    assert jax.grad(total(op))(ROWS, np.array([0, 0, 1]))[:, 0].tolist() == [2, 1, 0]


def test_arrays_by_keyword_are_arguments():
    def f(x, weights=None, state=None, power=1):
        return (x * weights) ** power + state[0] * state[1]

    def program(f):
        loss = total(lambda w, x: f(x, weights=w, state=(x, ROWS[0]), power=2))
        return jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1)), (0, None)))(ROWS, X)

    for op in (wrap(f), wrap(f, out=lambda x, weights, **others: weights)):
        assert_trees_close(program(op), program(f))
    with pytest.raises(TypeError, match="'weights' by keyword, so fixed="):
        wrap(f, fixed=-1)(X, weights=X)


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


@pytest.mark.parametrize("transform", [jax.grad, slope, lambda f: jax.grad(jax.grad(f))])
def test_activations_are_freed_after_the_derivative(transform):
    activations = []

    def step(x):
        grid = torch.linspace(0, 1, 5, dtype=x.dtype)
        activations.append(weakref.ref(grid))  # the product saves it
        return torch.sin(x * grid).mean()

    op = wrap(step)
    run(transform(lambda x: jax.lax.scan(lambda x, _: (op(x) + 1, None), x, length=5)[0]), 1.0)
    assert len(activations) > 5 and not any(each() is not None for each in activations)


def test_activations_count_towards_the_memory_that_is_kept(monkeypatch):
    monkeypatch.setattr(objects, "MAX_BYTES", 1 << 20)
    grids = []

    def f(x):
        grid = torch.linspace(0, 1, 50_000, dtype=x.dtype)
        grids.append(weakref.ref(grid))
        return (x * grid).mean()

    op = wrap(f)
    pullbacks = [run(jax.vjp, op, 1.0)[1] for _ in range(5)]
    assert sum(each() is not None for each in grids) == 2  # of 0.4 MB each
    assert [pullback(2.0)[0] for pullback in pullbacks] == pytest.approx([1] * 5)
