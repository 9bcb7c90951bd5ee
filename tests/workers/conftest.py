from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(params=["serial", "thread_safe", "processes", "executor"])
def anywhere(request):
    """The options of `bind` for each place where rows can run."""
    with ThreadPoolExecutor(2) as threads:
        yield {
            "serial": {},
            "thread_safe": {"thread_safe": True},
            "processes": {"workers": 2},
            "executor": {"workers": threads, "thread_safe": True},
        }[request.param]
