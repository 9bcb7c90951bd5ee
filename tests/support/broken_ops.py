"""What the zoos of broken ops share."""

import numpy as np
import pytest

import jaxbind
from support.ops import random_array

rng = np.random.default_rng(0)
X, Y, Z = random_array(rng, (8,)), random_array(rng, (8,)), random_array(rng, (8,), complex)
X32, LARGE32 = X.astype(np.float32), random_array(rng, (200_000,), np.float32)
A, C = random_array(rng, (8, 8)), random_array(rng, (8, 8), complex)
SCALES = np.logspace(-5, 5, 8)


class Zoo(list):
    """Cases of a finding's name, and a function that makes the op and its arguments."""

    def broken(self, name):
        return lambda make: self.append(pytest.param(name, make, id=make.__name__))


def names(op, *args):
    with pytest.raises(jaxbind.CheckError) as caught:
        jaxbind.check(op, *args)
    for finding in caught.value.findings:
        assert f"{finding.name}: {finding.subject}" in str(caught.value)
        assert f"Fix: {finding.remedy}" in str(caught.value)
        assert not finding.error <= 0
    return {finding.name for finding in caught.value.findings}
