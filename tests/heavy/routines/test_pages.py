"""The demos and the docs' examples that need a Fortran compiler or Debian's libraries."""

import pytest
from support.pages import demos, run_demo


@pytest.mark.parametrize("demo", demos("routines"), ids=lambda path: path.stem)
def test_demo(demo, tmp_path):
    run_demo(demo, tmp_path)
