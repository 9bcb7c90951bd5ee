"""Every demo runs, and checks its own results."""

from pathlib import Path

import pytest
from support.process import run_python

DEMOS = sorted((Path(__file__).parents[1] / "demos").glob("plot_*.py"))
assert DEMOS


@pytest.mark.parametrize("demo", DEMOS, ids=lambda path: path.stem)
def test_demo(demo, tmp_path):
    run_python(demo, cwd=tmp_path, env={"MPLBACKEND": "Agg"}, timeout=300, path=[demo.parent])
