"""Every demo runs, and checks its own results."""

import pytest
from support.pages import demos, run_demo


@pytest.mark.parametrize("demo", demos(), ids=lambda path: path.stem)
def test_demo(demo, tmp_path):
    run_demo(demo, tmp_path)
