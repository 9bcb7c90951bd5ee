"""The page and the demo that need Dask or NumPyro."""

import pytest
from support.pages import demos, pages, run_demo, run_page
from support.requirements import require


@pytest.mark.parametrize("page", pages("cluster"), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    require("distributed")
    run_page(page, tmp_path)


@pytest.mark.parametrize("demo", demos("cluster"), ids=lambda demo: demo.stem)
def test_demo(demo, tmp_path):
    require("numpyro")
    run_demo(demo, tmp_path)
