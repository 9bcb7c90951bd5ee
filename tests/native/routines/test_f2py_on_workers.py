"""Workers get the Fortran variables that a script has set through f2py."""

import importlib
import subprocess
import sys
import sysconfig

import numpy as np
import numpy.f2py
import pytest
from support.ops import ERRORS_AFTER_SUCCESS, run
from support.requirements import require

import jaxbind

SOURCE = """
module settings
  real(8) :: dt = 1
  real(8), allocatable :: table(:)
  logical :: is_ready = .false., has_friction = .false.
end module
module model
  real(8), private :: offset = 0
contains
  real(8) function step(x)
    use settings
    real(8) :: x, gain
    common /old/ gain
    if (.not. is_ready) offset = 100
    is_ready = .true.
    step = x * dt * gain + offset
    if (allocated(table)) step = step + sum(table)
  end function
end module
"""


def test_module_variables_common_blocks_and_flags(tmp_path, monkeypatch):
    require("gfortran")
    (tmp_path / "basin.f90").write_text(SOURCE)
    f2py = [sys.executable, "-m", "numpy.f2py", "--quiet", "-m", "basin", "basin.f90"]
    subprocess.run(f2py, cwd=tmp_path, check=True)
    folders = [numpy.f2py.get_include(), np.get_include(), sysconfig.get_path("include")]
    sources = ["basin.f90", *tmp_path.glob("basin-*"), "basinmodule.c"]
    build = ["gfortran", "-shared", "-fPIC", "-w", *(f"-I{x}" for x in folders), "-o", "basin.so"]
    subprocess.run([*build, *sources, f"{folders[0]}/fortranobject.c"], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    basin = importlib.import_module("basin")

    op = jaxbind.bind(lambda x: basin.model.step(x), timeout=60)
    for dt, table, expected in [(0.5, [1, 2], 106), (2, [1, 2, 3], 118), (1, None, 106)]:
        basin.settings.dt, basin.old.gain, basin.settings.table = dt, 3, table
        assert basin.model.step(2.0) == op(2.0) == expected
    basin.settings.has_friction = True
    with pytest.raises(ERRORS_AFTER_SUCCESS, match=r"uses basin\.settings\.has_friction"):
        run(op, 2.0)
