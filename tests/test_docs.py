"""The examples of each page run, and print what the page shows."""

import pytest
from support.pages import pages, run_page


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    run_page(page, tmp_path)
