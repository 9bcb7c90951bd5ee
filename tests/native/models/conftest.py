"""Every test here needs Numba, Enzyme and LLVM."""

import pytest
from support.requirements import require


@pytest.fixture(autouse=True)
def _toolchain():
    for name in ("numba", "enzyme_ad", "clang-22"):
        require(name)
