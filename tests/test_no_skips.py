"""In CI, only the tests that need a GPU or its compiler may skip."""

import pytest
from support.pages import ROOT
from support.process import run_python

_TESTS = """
import pytest

def test_call():
    pytest.skip("no reason")

def test_import():
    pytest.importorskip("no_such_module")

@pytest.mark.skipif(True, reason="no reason")
def test_mark():
    pass

@pytest.mark.gpu
def test_gpu():
    pytest.skip("no GPU")
"""


@pytest.mark.parametrize(
    ("ci", "status", "summary"), [("1", 1, "2 failed, 1 skipped, 2 errors"), ("", 0, "5 skipped")]
)
def test_every_kind_of_skip(ci, status, summary, tmp_path):
    (tmp_path / "test_functions.py").write_text(_TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')")
    options = ["-c", ROOT / "pyproject.toml", "--rootdir", tmp_path, "--confcutdir", tmp_path]
    options += ["--continue-on-collection-errors", "--color=no"]
    env = {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = run_python("-m", "pytest", *options, tmp_path, cwd=tmp_path, env=env, status=status)
    assert f" {summary} in " in done.stdout
