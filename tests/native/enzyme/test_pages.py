"""The examples that need Enzyme."""

from pathlib import Path

from support.pages import ROOT, run_demo, run_page


def test_a_field_of_10000_parameters(tmp_path):
    run_demo(Path(__file__).with_name("fortran_field.py"), tmp_path)


def test_the_readme(tmp_path):
    run_page(ROOT / "jaxbind/native/_enzyme/README.md", tmp_path)
