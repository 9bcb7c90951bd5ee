"""Twenty random programs against their twins in JAX, with verification off."""

import pytest
from support.random_programs import judge


# With Enzyme's own settings, the gradient of program 23 is wrong.
@pytest.mark.parametrize("seed", [*range(19), 23])
def test_every_derivative_is_right(seed):
    assert set(judge(seed).values()) == {"right"}
