! Heat flow in a square plate of side 1, whose edges are insulated: du/dt = div(k grad u).
! Finite volumes in space, and explicit Euler steps in time.
module heat_flow
  use iso_fortran_env, only: real64
  implicit none
  private
  public :: heat

contains

  ! The temperature after `steps` steps of length dt. Each of the n by n cells has a conductivity.
  subroutine heat(n, conductivity, initial, dt, steps, temperature)
    integer, intent(in) :: n, steps
    real(real64), intent(in) :: conductivity(n, n), initial(n, n), dt
    real(real64), intent(out) :: temperature(n, n)
    ! At the faces between cells. No heat flows through those with the index 0 or n.
    real(real64) :: conductance_x(n - 1, n), conductance_y(n, n - 1)
    real(real64) :: flow_x(0:n, n), flow_y(n, 0:n)
    integer :: step

    if (any(conductivity <= 0)) error stop 'a conductivity is not positive'
    if (4 * dt * n**2 * maxval(conductivity) > 1) error stop 'dt is too long to be stable'

    conductance_x = dt * n**2 * in_series(conductivity(:n - 1, :), conductivity(2:, :))
    conductance_y = dt * n**2 * in_series(conductivity(:, :n - 1), conductivity(:, 2:))
    flow_x = 0
    flow_y = 0
    temperature = initial
    do step = 1, steps
      flow_x(1:n - 1, :) = conductance_x * (temperature(:n - 1, :) - temperature(2:, :))
      flow_y(:, 1:n - 1) = conductance_y * (temperature(:, :n - 1) - temperature(:, 2:))
      temperature = temperature + flow_x(:n - 1, :) - flow_x(1:, :) &
                                + flow_y(:, :n - 1) - flow_y(:, 1:)
    end do
  end subroutine heat

  ! The conductivity of two half cells, one after the other.
  elemental real(real64) function in_series(a, b)
    real(real64), intent(in) :: a, b
    in_series = 2 * a * b / (a + b)
  end function in_series

end module heat_flow
