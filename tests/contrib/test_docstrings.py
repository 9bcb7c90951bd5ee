"""Every public name of the bindings is in the reference, with an example that runs."""

import doctest
import importlib
import inspect

import jax
import onnx
import pytest
from support.pages import ROOT

MODULES = ["jaxducc0", "onnx", "scipy.fft", "scipy.linalg", "scipy.signal", "scipy.sparse"]


def assert_documents(documented, module):
    assert f":: {module.__name__}" in (ROOT / "docs/contrib-reference.md").read_text()
    text = inspect.getdoc(documented)
    assert all(f"\n{section}:\n" in text for section in ("Args", "Returns", "Example")), text
    namespace = vars(module) | {"jax": jax, "jnp": jax.numpy}
    example = doctest.DocTestParser().get_doctest(text, namespace, documented.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", MODULES)
def test_functions(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Tanh(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    module = importlib.import_module(f"jaxbind.contrib.{name}")
    for function in module.__all__:
        assert_documents(getattr(module, function), module)


def test_special_functions():
    from jaxbind.contrib.scipy import special

    assert_documents(special, special)
    assert_documents(special.lambertw, special)
