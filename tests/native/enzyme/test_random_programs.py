"""Twenty random programs against their twins. They must be right without the check too."""

import pytest
from support.judge_programs import judge, summary
from support.random_programs import FIRST_RICH_SEED

# Each of the first four shows a bug of Enzyme that workarounds.py avoids.
SEEDS = [23, 131, 221, 1409, *range(FIRST_RICH_SEED, FIRST_RICH_SEED + 16)]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_derivative_is_right(seed):
    verdicts = judge(seed, with_second_order=seed in (1000, 1001, 1010, 1011))
    assert {summary(each) for each in verdicts.values()} == {"right"}, verdicts
