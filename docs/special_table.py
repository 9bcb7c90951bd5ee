"""The directive `special-functions`: how each special function is differentiated."""

from typing import Any

from sphinx.util.docutils import SphinxDirective

from jaxbind.contrib.scipy.special._table import ALIASES, FAMILIES, summary


def markdown() -> str:
    lines = []
    for family, rows in FAMILIES.items():
        lines += [f"**{family}**", "", "| Function | Derivatives |", "|---|---|"]
        for name, row in sorted(rows.items()):
            aliases = "".join(f", also `{each}`" for each in ALIASES if ALIASES[each] == name)
            methods = (f"`{', '.join(names)}`: {how}" for how, names in summary(row).items())
            lines.append(f"| `{name}({', '.join(row)})`{aliases} | {'; '.join(methods)} |")
        lines.append("")
    return "\n".join(lines)


class SpecialFunctions(SphinxDirective):
    def run(self) -> Any:
        return self.parse_text_to_nodes(markdown())


def setup(app: Any) -> None:
    app.add_directive("special-functions", SpecialFunctions)
