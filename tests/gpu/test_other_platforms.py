"""The CPU's own tests, run through CUDA staging on the stand-in driver and through the callback."""

from pathlib import Path

import pytest
from support.process import run_python

ROOT = Path(__file__).parents[2]


def run_tests(platform, *selection):
    environment = {"JAXBIND_TEST_PLATFORM": platform, "JAX_PLATFORMS": "cpu"}
    options = ["-q", "-p", "no:cacheprovider"]
    run_python("-m", "pytest", *options, *selection, env=environment, cwd=ROOT, timeout=600)


def engine(*topics):
    return [f"tests/engine/test_{topic}.py" for topic in topics]


# A few of each kind, to keep this quick. On a GPU, `make test-gpu` runs them all.
DERIVATIVES = [
    "tests/engine/test_vmap.py::test_higher_derivatives_with_an_unbatched_operand",
    "tests/engine/test_vmap.py::test_the_cotangent_of_an_unbatched_operand_is_summed_in_its_dtype",
    "tests/engine/test_vmap.py::test_no_rows_and_one_row",
    "tests/scaling/test_meshes.py::test_two_vmaps_that_batch_different_operands[divisible-own-Auto]",
    "tests/scaling/test_shard_map.py::test_replicated_beside_sharded_through_scan[native-True]",
]


@pytest.mark.extension
def test_staged():
    sums = "tests/scaling/test_meshes.py::test_sums_over_devices_in_other_dtypes"
    run_tests("cuda", *DERIVATIVES, sums, *engine("host_errors", "unwritten_output", "lifetime"))


def test_callback():
    run_tests("tpu", *(test for test in DERIVATIVES if "meshes" not in test))
