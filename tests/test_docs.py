"""The examples of each page run, and print what the page shows."""

import doctest
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.pages import ROOT, pages, run_page

import jaxbind

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (jaxbind, jaxbind.native)
    for name in module.__all__
    if name != "native"
}


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_has_an_example_of_each_public_name(name):
    assert f":: {name}\n" in (ROOT / "docs/api.md").read_text()
    names = {"jax": jax, "jnp": jnp, "np": np, "jaxbind": jaxbind}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    assert test.examples
    if any(example.want for example in test.examples):  # the others need the user's own files
        assert doctest.DocTestRunner().run(test).failed == 0
