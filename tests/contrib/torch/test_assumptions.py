"""`wrap` gives the right derivative or an error, where PyTorch's graph is not what it seems."""

import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, run, slope, total
from support.requirements import require

import jaxbind

require("torch")
import torch  # noqa: E402
from torch import nn  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402

X = np.array([0.3, -0.5, 0.9])
ROWS = np.outer([1.0, -0.5, 2.0], X)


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
        with pytest.raises(ERRORS_AFTER_SUCCESS, match="no result has a graph"):
            run(derivative, ROWS)
    as_constant = jax.grad(lambda x: (x * jax.lax.stop_gradient(op(x))).sum())(X)
    assert_trees_close(as_constant, op(X))


def test_a_branch_that_is_constant_has_the_slope_zero():
    penalty = wrap(lambda x: (x - 1) ** 2 if x > 1 else torch.zeros_like(x))
    for derivative in (jax.grad(penalty), slope(penalty)):
        assert [derivative(x) for x in (0.5, 1.0, 2.0)] == [0, 0, 2]
    assert_trees_close(jax.vmap(jax.hessian(penalty))(X), 0 * X)


def test_forward_mode_masks_missing_data():
    observed = torch.tensor([1, np.nan, 2])
    op = wrap(lambda x: torch.nansum((x - observed) ** 2))
    assert_trees_close(jax.jacfwd(op)(X), 2 * (X - [1, X[1], 2]))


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
