"""A Sphinx extension that writes formulas as MathML, so that they show without a network."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert


def _write(translator: Any, node: nodes.Element) -> None:
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    translator.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_write, None), (_write, None))
