"""Structures, optional arguments, generics and folders."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.enzyme import X, assert_derivatives

import jaxbind
from jaxbind.native import routine

pytestmark = pytest.mark.filterwarnings("error")

SOIL = """
module soils
  type layer
    real(8) :: depth, shape(2)
  end type
  type column
    type(layer) :: top
    real(8), allocatable :: water(:)
  end type
  interface scaled
    module procedure scaled_number, scaled_array
  end interface
contains
  subroutine drain(soil, rate, status)
    type(column), intent(inout) :: soil
    real(8), intent(in), optional :: rate
    integer, intent(out) :: status
    soil%water = soil%water**2 * soil%top%depth + soil%top%shape(2)
    if (present(rate)) soil%water = soil%water * rate
    status = merge(1, -1, soil%top%depth > 0)
  end subroutine
  real(8) function scaled_number(x)
    real(8), intent(in) :: x
    scaled_number = x**2
  end function
  real(8) function scaled_array(x)
    real(8), intent(in) :: x(:)
    scaled_array = sum(x**3)
  end function
end module
"""


def test_a_derived_type_an_optional_argument_and_a_status():
    drain = routine(SOIL, "drain", language="fortran", parameters={"status": "status < 0"})
    op = jaxbind.bind(drain, autodiff="enzyme")

    def both(x):
        soil = {"top": {"depth": x[0], "shape": x[1:3]}, "water": x}
        return op(soil)["water"] + op(soil, x[3])["water"]

    assert_derivatives(both, lambda x: (x**2 * x[0] + x[2]) * (1 + x[3]))
    with pytest.raises(jax.errors.JaxRuntimeError, match="status is -1"):
        jax.jit(jax.grad(lambda x: both(x).sum()))(-X).block_until_ready()


def test_a_generic():
    op = jaxbind.bind(routine(SOIL, "scaled", language="fortran"), autodiff="enzyme")
    slopes = jax.jacfwd(lambda x: op(x) + op(x[0]))(X)
    np.testing.assert_allclose(slopes, 3 * X**2 + [2 * X[0], 0, 0, 0])


def test_containers_in_cxx():
    source = """#include <vector>
    struct Law { double rate; std::vector<double> weights; };
    double f(const Law& law, const std::vector<double>& x) {
      double sum = 0;
      for (std::size_t i = 0; i < x.size(); ++i) sum += law.weights[i] * x[i] * law.rate;
      return sum;
    }"""
    op = jaxbind.bind(routine(source, "f", language="c++"), autodiff="enzyme")
    assert_derivatives(
        lambda x: op({"rate": x[0], "weights": jnp.sin(x)}, x), lambda x: x[0] * x @ jnp.sin(x)
    )


def test_a_folder_whose_other_files_set_its_variables(tmp_path):
    files = {
        "data.f": "      block data\n      real*8 a, b\n      common /c/ a, b\n"
        "      data a, b /2, 3/\n      end\n",
        "start.f90": "subroutine start(to)\nreal(8) :: to, a, b\ncommon /c/ a, b\na = to\nend\n",
        "f.f90": "real(8) function f(x)\nreal(8) :: x, g, a, b\ncommon /c/ a, b\n"
        "f = a * g(x) + b * x\nend",
        "g.c": "double g_(const double* x) { return *x * *x * *x; }",
        "broken.c": "this is not C",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    op = jaxbind.bind(routine(tmp_path, "f"), autodiff="enzyme")
    assert jax.grad(op)(2.0) == 2 * 12 + 3
    routine(tmp_path, "start")(5.0)
    assert jax.grad(op)(2.0) == 5 * 12 + 3
