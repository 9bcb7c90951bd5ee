"""The demos and the docs' examples that need a Fortran compiler or Debian's libraries."""

import pytest
from support.pages import demos, pages, run_demo, run_page


@pytest.mark.parametrize("demo", demos("routines"), ids=lambda path: path.stem)
def test_demo(demo, tmp_path):
    run_demo(demo, tmp_path)


@pytest.mark.parametrize("page", pages("routines"), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    run_page(page, tmp_path)
