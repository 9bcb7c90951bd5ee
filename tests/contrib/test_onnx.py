"""Small models against their twins in JAX, and a real one against ONNX Runtime."""

import itertools

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, assert_trees_close, random_array, run

import jaxbind
from jaxbind.contrib.onnx import load

X, W = random_array(np.random.default_rng(0), (2, 4, 3))


@pytest.fixture
def save(tmp_path):
    paths = (tmp_path / f"{i}.onnx" for i in itertools.count())

    def save(graph):
        path = next(paths)
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {graph}'), path
        )
        return path

    return save


@pytest.fixture
def runs(monkeypatch):
    calls, original = [], onnxruntime.InferenceSession.run_with_iobinding
    monkeypatch.setattr(
        onnxruntime.InferenceSession,
        "run_with_iobinding",
        lambda *a: calls.append(1) or original(*a),
    )
    return calls


FORWARD = """(double[batch, 3] x, double[batch, 3] w) => (double[batch, 3] y, int64[batch] top) {
    s = Sin(x)
    y = Mul(s, w)
    top = ArgMax<axis = 1, keepdims = 0>(y)
}"""
BACKWARD = """(double[batch, 3] x, double[batch, 3] w, double[batch, 3] y, double[batch, 3] y_grad)
        => (double[batch, 3] w_grad, double[batch, 3] x_grad) {
    quarter_turn = Constant<value = double {1.5707963267948966}>()
    shifted = Add(x, quarter_turn)
    cosine = Sin(shifted)
    slope = Mul(cosine, w)
    x_grad = Mul(slope, y_grad)
    sine = Div(y, w)
    w_grad = Mul(sine, y_grad)
}"""


def twin(x, w):
    return {"y": jnp.sin(x) * w, "top": jnp.argmax(jnp.sin(x) * w, -1)}


def loss_of(f):
    return lambda x, w: jnp.sum(f(x, w)["y"] ** 2)


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-11), (False, 1e-5)])
def test_named_inputs_and_outputs(save, x64, tolerance):
    model = load(save(FORWARD))
    with jax.enable_x64(x64):
        assert list(model(X, W)) == ["y", "top"]
        assert_trees_close(jax.jit(model)(w=W, x=X), twin(X, W), tolerance)
        assert_trees_close(model(X[0], w=W[0]), twin(X[0], W[0]), tolerance)
        assert_trees_close(model(X[:0], W[:0]), twin(X[:0], W[:0]), tolerance)


@pytest.mark.parametrize(("batch_dim", "n_runs"), [("auto", 2), ("batch", 2), (None, 16)])
def test_one_run_serves_a_vmap_and_one_its_gradients(save, runs, batch_dim, n_runs):
    def gradients(f):
        each = jax.value_and_grad(loss_of(f), (0, 1))
        return jax.jit(jax.vmap(jax.vmap(each, (0, None)), (None, 0)))(X[:, None], W[:2, None])

    model = load(save(FORWARD), vjp=save(BACKWARD), batch_dim=batch_dim)
    assert_trees_close(gradients(model), gradients(twin))
    assert len(runs) == n_runs


def test_a_dynamic_axis_that_is_no_batch_is_not_folded(save):
    model = load(save("(double[n] x) => (double[n] y) { y = Softmax(x) }"))
    assert_trees_close(jax.vmap(model)(X)["y"], jax.nn.softmax(X))


def test_finite_differences_and_check(save):
    with_vjp = load(save(FORWARD), vjp=save(BACKWARD), finite_differences=True)
    without = load(save(FORWARD), finite_differences=True)
    assert_trees_close(*(jax.jit(jax.hessian(loss_of(f)))(X, W) for f in (with_vjp, twin)), 1e-7)
    gradients = [jax.jit(jax.vmap(jax.grad(loss_of(f))))(X, W) for f in (without, twin)]
    assert_trees_close(*gradients, 1e-7)
    jaxbind.check(with_vjp, X, W)


def test_a_missing_derivative_is_an_error(save):
    with pytest.raises(Exception, match="finite_differences"):
        jax.grad(loss_of(load(save(FORWARD))))(X, W)
    model = load(save(FORWARD), vjp=save(BACKWARD.replace("double[batch, 3] w_grad, ", "")))
    assert_trees_close(jax.grad(loss_of(model))(X, W), jax.grad(loss_of(twin))(X, W))
    with pytest.raises(Exception, match="stop_gradient"):
        jax.grad(loss_of(model), 1)(X, W)


def test_shapes_from_symbols_and_from_inference(save):
    model = load(
        save("""(double[a, b] x)
            => (double[b, a] turned, double[twice, b] stacked, double[?, ?] flat) {
            turned = Transpose(x)
            stacked = Concat<axis = 0>(x, x)
            flat = Flatten<axis = 0>(x)
        }""")
    )
    for x in (X, X[:1, :2]):
        assert_trees_close(
            model(x), {"turned": x.T, "stacked": np.vstack([x, x]), "flat": x.reshape(1, -1)}
        )


def test_a_shape_that_depends_on_values(save):
    path, x = save("(float[n] x) => (int64[1, k] where) { where = NonZero(x) }"), np.arange(3.0)
    with pytest.raises(ValueError, match="output_shapes="):
        load(path)(x)
    model = load(path, output_shapes=lambda shapes: {"where": (1, shapes["x"][0] - 1)})
    assert_trees_close(model(x)["where"], np.array([[1, 2]]))
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"(?i)shape"):
        run(model, x + 1)


def test_outputs_that_no_node_computes_and_other_dtypes(save):
    model = load(
        save("""(bool[2] flags, float16 h) => (bool[2] flags, int32[2] table, float16 same)
            <int32[2] table = {4, 5}> { same = Identity(h) }""")
    )
    expected = {
        "flags": np.array([True, False]),
        "table": np.int32([4, 5]),
        "same": np.float16(1.5),
    }
    for _ in range(2):
        assert_trees_close(model(expected["flags"], 1.5), expected)


def test_integers_never_wrap(save, x64_off):
    model = load(save("(int64 n) => (int64 square) { square = Mul(n, n) }"))
    assert model(12)["square"] == 144
    with pytest.raises(ERRORS_AFTER_SUCCESS, match="jax_enable_x64"):
        run(model, 2**20)
    with pytest.raises(TypeError, match="astype"):
        model(1.5)


def test_refusals(save):
    model = load(save(FORWARD))
    with pytest.raises(TypeError, match="each input once"):
        model(X, x=X)
    for w in (W[:2], W[:, :2], W[None]):
        with pytest.raises(ValueError, match="'w' must have shape"):
            model(X, w)
    with pytest.raises(ValueError, match="batch_dim='n'"):
        load(save(FORWARD), batch_dim="n")
    with pytest.raises(ValueError, match=r"must take \['y_grad'\]"):
        load(save(FORWARD), vjp=save(FORWARD))
    with pytest.raises(ValueError, match="must return some of"):
        load(save(FORWARD), vjp=save(BACKWARD.replace("x_grad", "dx")))
    text = save("(float x) => (string s, float y) { s = Cast<to = 8>(x) y = Neg(x) }")
    with pytest.raises(TypeError, match="outputs="):
        load(text)
    assert load(text, outputs=["y"])(2.0) == {"y": -2}


def test_minilm_equals_onnx_runtime(runs, x64_off):
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"could not download Xenova/all-MiniLM-L6-v2: {error}")
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 7))
    mask = (np.arange(7) < np.array([[7], [5], [3]])).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    model = load(path)
    for f in (jax.jit(model), jax.vmap(model)):
        np.testing.assert_array_equal(f(**inputs)["last_hidden_state"], expected, strict=True)
    assert len(runs) == 2
