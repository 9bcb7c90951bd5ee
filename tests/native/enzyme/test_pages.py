"""The demo and the docs' examples that need Enzyme."""

import pytest
from support.pages import demos, pages, run_demo, run_page


@pytest.mark.parametrize("demo", demos("enzyme"), ids=lambda path: path.stem)
def test_demo(demo, tmp_path):
    run_demo(demo, tmp_path)


@pytest.mark.parametrize("page", pages("enzyme"), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    run_page(page, tmp_path)
