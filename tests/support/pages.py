"""Runs the demos and the docs' examples, and compares what those print with their pages."""

import re
from pathlib import Path

from support.process import run_python, run_script

ROOT = Path(__file__).parents[2]
_EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.DOTALL | re.M)
_SUITE = re.compile(r"<!-- test: (\S+) -->")
_END = "-- end of an example --\n"
# Not in the processes that import the script again, as Dask's do.
_PRINT_END = f"if __name__ == '__main__': print({_END!r}, end='')\n"


def pages(suite=None):
    """Those with examples. A first line `<!-- test: NAME -->` gives a page to a heavy suite."""
    found = []
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        text = page.read_text()
        named = _SUITE.match(text)
        if _EXAMPLE.search(text) and (named and named[1]) == suite:
            found.append(page)
    assert found
    return found


def run_page(page, folder):
    """In order, in one namespace. A text block straight after an example is its output."""
    examples = _EXAMPLE.findall(page.read_text())
    script = folder / "page.py"
    script.write_text("".join(code + _PRINT_END for code, _ in examples))
    printed = run_script(script, cwd=folder, timeout=300).stdout.split(_END)
    for (code, shown), output in zip(examples, printed):
        if shown:
            assert output == shown, code


def demos(suite=None):
    """A line `# test: NAME` gives a demo to a heavy suite."""
    found = []
    for demo in sorted((ROOT / "demos").glob("plot_*.py")):
        named = re.search(r"^# test: (\S+)$", demo.read_text(), re.M)
        if (named and named[1]) == suite:
            found.append(demo)
    assert found
    return found


def run_demo(demo, folder):
    run_python(demo, cwd=folder, env={"MPLBACKEND": "Agg"}, timeout=300, path=[demo.parent])
