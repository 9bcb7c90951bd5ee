"""`contrib.torch.wrap`, against the same networks in `jax.numpy` and against PyTorch itself."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support.ops import assert_trees_close, run
from support.pages import demos, pages, run_demo, run_page
from support.requirements import require

import jaxbind

require("torch")
import torch  # noqa: E402
from torch import nn  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

rng = np.random.default_rng(0)
X, ROWS = rng.normal(size=3), rng.normal(size=(4, 3))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double()


def twin(p, x):
    return jnp.tanh(x @ p["0.weight"].T + p["0.bias"]) @ p["2.weight"].T + p["2.bias"]


def assert_as_twin(program, op, twin, tolerance=1e-10):
    assert_trees_close(*(jax.jit(lambda f=f: program(f))() for f in (op, twin)), tolerance)


def test_a_vmap_of_one_cotangent():
    op = wrap(torch.sin)
    assert_trees_close(jax.jacrev(op)(0.3), np.cos(0.3))
    assert_trees_close(jax.hessian(op)(0.3), -np.sin(0.3))
    assert_trees_close(jax.jacrev(lambda x: jax.vmap(op)(x).sum())(X), np.cos(X))


def test_a_module_under_compositions():
    apply, params = wrap(network())

    def program(f):
        def loss(p, x):
            return jnp.sum(f(p, x) ** 2)

        def total(p, x):
            return jax.vmap(loss, (None, 0))(p, x).sum()

        def steps(p):
            body = jax.checkpoint(lambda x, _: (x + f(p, x).sum(), None))
            return jax.lax.scan(body, X, length=3)[0].sum()

        ensemble = jax.tree.map(lambda a: jnp.stack([a, -a]), params)
        return (
            jax.value_and_grad(total, (0, 1))(params, ROWS),
            jax.vmap(jax.grad(loss), (None, 0))(params, ROWS),
            jax.vmap(jax.vmap(jax.jacrev(f, 1), (None, 0)), (0, None))(ensemble, ROWS),
            jax.jvp(lambda p: jax.grad(total)(p, ROWS), (params,), (params,)),
            jax.grad(steps)(params),
        )

    assert_as_twin(program, apply, twin)
    assert not jaxbind.check(apply, params, X).findings
    assert_trees_close(pickle.loads(pickle.dumps(apply))(params, X), twin(params, X))


@pytest.mark.parametrize("modes", list(itertools.product([jax.jacfwd, jax.jacrev], repeat=3)))
def test_the_third_order(modes):
    apply, params = wrap(network())

    def third(f):
        g = lambda x: f(params, x)  # noqa: E731
        for mode in modes:
            g = mode(g)
        return g(X)

    assert_as_twin(third, apply, twin)


def test_one_call_serves_a_vmap_and_its_gradient():
    calls = []
    op = wrap(lambda x: (calls.append(1), torch.sin(x))[1], out=lambda x: x)
    run(jax.jit(jax.value_and_grad(lambda x: jax.vmap(op)(x).sum())), ROWS)
    assert len(calls) == 1


def test_rows_that_pytorch_cannot_batch():
    op = wrap(lambda x: x**2 if x.sum() > 0 else -x)

    def program(f):
        return jax.grad(lambda x: jax.vmap(f)(x).sum())(np.abs(ROWS) * [[1], [-1], [1], [1]])

    assert_as_twin(program, op, lambda x: jnp.where(x.sum() > 0, x**2, -x))


def test_complex_numbers_follow_jax():
    z = X + 1j * ROWS[0]

    def program(f):
        loss = lambda z, x: (f(z, x) * (2 - 1j)).real.sum()  # noqa: E731
        second = jax.grad(lambda z: jnp.abs(jax.grad(loss)(z, X)).sum())(z)
        return jax.grad(loss, (0, 1))(z, X), jax.jvp(f, (z, X), (z**2, X)), second

    op = wrap(lambda z, x: (z.abs() * z**2 * x).conj())
    assert_as_twin(program, op, lambda z, x: (jnp.abs(z) * z**2 * x).conj())
    assert_as_twin(lambda f: jax.grad(lambda z: f(z).sum())(z), wrap(torch.abs), jnp.abs)


@pytest.mark.parametrize("jvp", [torch.func.jvp, None])
def test_torch_func_as_autodiff_and_batching(jvp):
    library = jaxbind.Autodiff(
        vjp=torch.func.vjp, jvp=jvp, wrap=torch.tensor, unwrap=lambda t: t.numpy(force=True)
    )
    op = jaxbind.bind(lambda z, w: torch.sin(z * w), autodiff=library, batching=torch.func.vmap)

    def program(f):
        loss = lambda w: jnp.abs(jax.vmap(f, (0, None))(ROWS + 1j, w)).sum()  # noqa: E731
        return jax.jvp(jax.grad(loss), (X - 2j,), (X + 1j,))

    assert_as_twin(program, op, lambda z, w: jnp.sin(z * w))


def test_integer_inputs_dicts_and_tied_parameters():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(4, 3), nn.Linear(3, 4, bias=False)
            self.head.weight = self.embed.weight

        def forward(self, tokens, *, scale):
            logits = scale * self.head(self.embed(tokens))
            return {"logits": logits, "best": logits.argmax(-1)}

    def tied(p, tokens, scale):
        logits = scale * p["embed.weight"][tokens] @ p["embed.weight"].T
        return {"logits": logits, "best": logits.argmax(-1)}

    apply, params = wrap(Tied().double())

    def program(f):
        tokens = np.array([3, 0])
        loss = lambda p: (f(p, tokens, scale=2)["logits"] ** 2).sum()  # noqa: E731
        return f(params, tokens, scale=2), jax.grad(loss)(params)

    assert_as_twin(program, apply, tied)


def test_bfloat16_equals_pytorchs_own_gradient():
    module = network().bfloat16()
    apply, params = wrap(module)
    x = jnp.asarray(ROWS, jnp.bfloat16)
    gradient = jax.grad(lambda p: apply(p, x).sum())(params)
    module(torch.tensor(np.float32(x)).bfloat16()).sum().backward()
    for name, tensor in module.named_parameters():
        assert gradient[name].dtype == jnp.bfloat16
        np.testing.assert_array_equal(np.float32(gradient[name]), tensor.grad.float())


def test_a_custom_function_with_only_a_backward():
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.slope = np.cos(x.detach().numpy())
            return torch.from_numpy(np.sin(x.detach().numpy()))

        @staticmethod
        def backward(context, seed):
            return torch.from_numpy(context.slope * seed.numpy())

    op = wrap(Sine.apply)
    assert_as_twin(lambda f: jax.grad(lambda x: jax.vmap(f)(x).sum())(ROWS), op, jnp.sin)
    for other_order in (jax.jacfwd(op), jax.jacrev(jax.jacrev(op))):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"autograd\.Function"):
            run(other_order, X)


def test_in_place_layers_leave_a_large_argument_alone():
    apply, params = wrap(nn.ReLU(inplace=True))
    for x in (jnp.ones(2**18), jnp.ones(2**18), negative := -jnp.ones(2**18)):
        assert_trees_close(apply(params, x), jnp.maximum(x, 0))
        assert_trees_close(jax.grad(lambda x: apply(params, x).sum())(x), (x + 1) / 2)
    assert (negative == -1).all()


def test_what_is_not_pure_is_refused():
    for layer in (nn.Dropout(0.1), nn.BatchNorm1d(3)):
        with pytest.raises(ValueError, match=r"training mode.*module\.eval\(\)"):
            wrap(nn.Sequential(layer))
        apply, params = wrap(layer.double().eval())
        layer.train()
        assert_trees_close(apply(params, ROWS), ROWS, 1e-4)
    with pytest.raises(ValueError, match="draws random numbers"):
        wrap(lambda x: nn.functional.dropout(x))(X)
    apply, params = wrap(network())
    with pytest.raises(ValueError, match="names and shapes"):
        apply({}, X)


def test_fine_tuning_the_last_layer_of_minilm(x64_off):
    require("transformers")
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = AutoModel.from_pretrained(name).eval()
    texts = ["The cat sleeps.", "Stocks fell today."]
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    inputs = [tokens["input_ids"], tokens["attention_mask"]]
    apply, params = wrap(model)
    last = {key: params.pop(key) for key in list(params) if key.startswith("encoder.layer.5.")}

    def distance(states):
        return ((states[0, 0] - states[1, 0]) ** 2).sum()

    @jax.jit
    @jax.value_and_grad
    def loss(last, params):
        return distance(apply(params | last, *(x.numpy() for x in inputs))["last_hidden_state"])

    first, gradient = loss(last, params)
    distance(model(*inputs).last_hidden_state).backward()
    for key, value in gradient.items():
        np.testing.assert_allclose(value, model.get_parameter(key).grad, rtol=1e-3, atol=1e-4)
    optimiser = optax.adam(1e-3)
    state = optimiser.init(last)
    for _ in range(5):
        updates, state = optimiser.update(gradient, state)
        last = optax.apply_updates(last, updates)
        value, gradient = loss(last, params)
    assert value < first / 2


@pytest.mark.parametrize("page", pages("torch"), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("demo", demos("torch"), ids=lambda path: path.stem)
def test_demo(demo, tmp_path):
    run_demo(demo, tmp_path)
