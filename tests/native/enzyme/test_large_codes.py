"""Functions that are too long for LLVM to inline by itself, as in old models of many terms."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from support.enzyme import assert_derivatives, in_c, unchecked

from jaxbind.native._enzyme import generation

pytestmark = pytest.mark.filterwarnings("error")


def series(n_terms):
    """An op that calls a function of this many terms twice, and its twin."""
    k = np.arange(1, n_terms + 1)
    terms = "".join(f"*s += x[{i % 4}] * sin(a + {i}) / {i};" for i in k)
    op = in_c(
        "for (int i = 0; i < n; i++) y[i] = x[i]; add(x, x[0], y); add(x, y[0], y + 1);",
        f"void add(const double* x, double a, double* s) {{ {terms} }}",
    )

    def twin(x):
        first = x[0] + jnp.sum(x[k % 4] * jnp.sin(x[0] + k) / k)
        return x.at[0].set(first).at[1].add(jnp.sum(x[k % 4] * jnp.sin(first + k) / k))

    return op, twin


@pytest.mark.parametrize(("n_terms", "is_called"), [(100, True), (300, False)])
def test_only_the_longest_functions_are_inlined(n_terms, is_called, monkeypatch):
    modules, generate = [], generation.module_of
    monkeypatch.setattr(
        generation, "module_of", lambda r: modules.append(generate(r)) or modules[-1]
    )
    with unchecked():
        assert_derivatives(*series(n_terms), order=2 if is_called else 1)
    assert bool(re.search(r"call .*@add\(", modules[0].text)) == is_called
