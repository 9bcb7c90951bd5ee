"""Optional tools and modules."""

import importlib.util
import os
import shutil

import pytest

# It is part of a GPU machine, so CI may lack it.
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


def require(name):
    """Skip unless `name` is a module or a program. In CI, fail: a skip there hides a hole."""
    if _is_module(name) or shutil.which(name):
        return
    reason = f"{name} is not installed"
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must run every test")
    pytest.skip(reason, allow_module_level=True)


def _is_module(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # the parent of a dotted name
        return False
