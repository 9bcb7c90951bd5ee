"""A pytest plugin. In CI a skip would hide a hole, so there every kind of skip is a failure.

The exceptions are the tests that need a GPU or its compiler, which CI's machine may lack.
"""

import os

import pytest

_MAY_SKIP = ("gpu", "nvcc")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not any(map(item.get_closest_marker, _MAY_SKIP)):
        _fail_if_skipped(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    _fail_if_skipped(report)
    return report


def _fail_if_skipped(report):
    # pytest reports an expected failure as skipped too, but that test has run.
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{path}:{line}: {reason}\nCI must run every test."
