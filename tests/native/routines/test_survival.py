"""What would end or hang the process fails only its row, and the error says why."""

import os
import subprocess
import tempfile
from pathlib import Path

import jax
import pytest
from support.process import isolated
from support.requirements import require

import jaxbind
from jaxbind import native

FORTRAN = """
module m
contains
  real(8) function checked(x)
    real(8), intent(in) :: x
    if (x < 0) stop 'negative'
    checked = x
  end function
  real(8) function model(x, what, path)
    real(8), intent(in) :: x
    character(*), intent(in) :: what, path
    real(8), allocatable :: work(:)
    real(8) table(3)
    model = x
    select case (what)
    case ('read')
      open(10, file=path, status='old')
      read(10, *) table(:int(x))
      close(10)
      model = sum(table(:int(x)))
    case ('label')
      open(newunit=i, file=path, status='old', err=1)
      read(i, *, end=1) table
1     model = -x
    case ('allocate')
      allocate(work(int(x, 8)))
      work(1) = x
      write(*, *) work(:int(min(x, 2d0)))
    case ('write')
      write(*, *) 'root:', checked(x)
    case ('print')
      if (x > 1) write(*, *) 'albedo is above one'
      if (x > 1) error stop
    case ('bounds')
      table = 1
      model = table(int(x))
    end select
  end function
end module
"""
C = """
#include <stdio.h>
#include <stdlib.h>
void complain_(double* x);
double model(double x) {
  char* volatile memory = malloc(1 << 28);
  FILE* file = fopen("/dev/null", "r");
  if (!file || !memory) return -1;
  if (x == 1) printf("x is %g\\n", x), fputs("which is wrong", stderr), exit(0);
  if (x == 2) complain_(&x);
  fclose(file), free(memory);
  return x;
}
"""
# As the reference LAPACK's xerbla does, which some systems replace by one that returns.
BUILT = "subroutine complain(x)\nreal(8) x\nwrite(*, *) 'illegal value', x\nstop\nend"


def fails(function, *args, match, **kwargs):
    with pytest.raises(RuntimeError, match=match):
        function(*args, **kwargs)


def survives_fortran(flags):
    model = native.routine(FORTRAN, "model", language="fortran", flags=flags)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.dat")
        for _ in range(3):  # gfortran's runtime treats a second error differently
            fails(model, 1.0, what="read", path=str(path), match="table.dat|No such file")
        assert model(1.0, what="label", path=str(path)) == -1
        path.write_text("1\n2\n")
        for _ in range(2):
            fails(model, 3.0, what="read", path=str(path), match="End of file")
            assert model(2.0, what="read", path=str(path)) == 3
        assert model(1.0, what="label", path=str(path)) == -1
    for what, bad, message in [
        ("allocate", 2.0**55, "(?i)allocat"),
        ("write", -1.0, "stop negative"),
        ("print", 2.0, r"(?s)error stop.*albedo is above one"),
        *[("bounds", 4.0, "above upper bound")] * bool(flags),
    ]:
        for _ in range(2):
            fails(model, bad, what=what, path="", match=message)
            assert model(1.0, what=what, path="") == 1


@isolated
def test_gfortran():
    survives_fortran([])
    survives_fortran(["-fcheck=all"])


@isolated
def test_flang():
    require("flang-22")
    os.environ["FC"] = "flang-22"
    survives_fortran([])


@isolated
def test_c_and_built_libraries():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "built.f90").write_text(BUILT)
        command = [os.environ.get("FC", "gfortran"), "-shared", "-fPIC", "built.f90"]
        subprocess.run([*command, "-o", "libbuilt.so"], cwd=folder, check=True)
        model = native.routine(C, "model", libraries=[f"{folder}/libbuilt.so"])

    def used():
        return len(os.listdir("/proc/self/fd")), int(
            Path("/proc/self/statm").read_text().split()[0]
        )

    assert model(3.0) == 3
    files, pages = used()
    for _ in range(20):
        fails(model, 1.0, match=r"exit\(0\)\nIt printed:\nx is 1\nwhich is wrong")
        fails(model, 2.0, match=r"(?s)exit\(0\).*illegal value")
    assert used()[0] <= files + 1 and (used()[1] - pages) * os.sysconf("SC_PAGE_SIZE") < 1 << 30

    debye = native.routine("#include <gsl/gsl_sf_debye.h>", "gsl_sf_debye_3", libraries=["gsl"])
    fails(debye, -1.0, match=r"(?s)abort\(\).*domain error")
    op = jaxbind.elementwise(debye, finite_differences=True)
    assert jax.grad(op)(0.0) == pytest.approx(-3 / 8, 1e-5)
