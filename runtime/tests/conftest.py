"""`make test` builds what these tests need."""

import itertools
from pathlib import Path

import jax
import pytest
from c_api import Program

import jaxbind

jax.config.update("jax_enable_x64", True)


@pytest.fixture(scope="session")
def lib():
    return jaxbind.native.compile(Path(__file__).with_name("kernels.c"))


@pytest.fixture
def exported(tmp_path):
    paths = (tmp_path / f"{count}.jaxbind" for count in itertools.count())

    def export_and_load(fn, *args):
        path = next(paths)
        jaxbind.export(fn, *args, path=path)
        return Program(path)

    return export_and_load
