"""Optional tools and modules."""

import importlib.util
import shutil

import pytest


def require(name):
    """Skip unless `name` is a module or a program. In CI that fails: see no_skips.py."""
    if not (_is_module(name) or shutil.which(name)):
        pytest.skip(f"{name} is not installed", allow_module_level=True)


def _is_module(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # the parent of a dotted name
        return False
