"""Every model through Numba and Enzyme. That takes minutes, so CI runs only a few."""

import pytest
from support.numba_models import MODELS, assert_matches_twin

pytestmark = pytest.mark.filterwarnings("error", "ignore::numba.NumbaPerformanceWarning")

REFUSED = {
    "quantum_well": r"np\.linalg\.eigvalsh in line",
    "pharmacokinetics": "vjp, since Enzyme cannot",  # its nested list comprehensions
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_model(name, order):
    if name not in REFUSED:
        return assert_matches_twin(name, order)
    with pytest.raises(NotImplementedError, match=REFUSED[name]):
        assert_matches_twin(name, order)
