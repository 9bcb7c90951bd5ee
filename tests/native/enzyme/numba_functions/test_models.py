"""A few of the models, which use most of Numba's runtime. `make test-models` runs them all."""

import pytest
from support.numba_models import assert_matches_twin

pytestmark = pytest.mark.filterwarnings("error", "ignore::numba.NumbaPerformanceWarning")


@pytest.mark.parametrize("name", ["acoustic_wave", "jacobi_poisson", "lorenz", "spiking_network"])
def test_model(name):
    assert_matches_twin(name)
