"""Every test here needs Enzyme and LLVM."""

import pytest
from support.requirements import require


@pytest.fixture(autouse=True)
def _toolchain():
    for name in ("enzyme_ad", "clang-22", "flang-22", "gfortran"):
        require(name)
