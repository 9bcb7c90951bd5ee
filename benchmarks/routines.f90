subroutine negate(n, x, y)
  integer, intent(in) :: n
  real(8), intent(in) :: x(n)
  real(8), intent(out) :: y(n)
  y = -x
end subroutine

subroutine negate_in_place(n, x)
  integer, intent(in) :: n
  real(8), intent(inout) :: x(n)
  x = -x
end subroutine
