"""Twenty random programs against their twins in JAX, with verification off."""

import pytest
from support.random_programs import judge


@pytest.mark.parametrize("seed", range(20))
def test_every_derivative_is_right(seed):
    assert set(judge(seed).values()) == {"right"}
