! y = a sin(x). The two types mirror jaxbind/kernel.h.
module waves
  use, intrinsic :: iso_c_binding
  implicit none

  type, bind(C) :: jaxbind_array
    type(c_ptr) :: data, shape, batch_axes
    integer(c_int32_t) :: dtype, ndim, n_batch_axes, needed
  end type

  type, bind(C) :: jaxbind_call
    integer(c_int32_t) :: abi_version, n_args, n_out, n_kwargs
    integer(c_int32_t) :: n_primals, n_results, n_seeds, device
    type(c_ptr) :: args, out, kwargs, stream
    type(c_funptr) :: fail
  end type

contains

  ! The i-th array of a list, flattened.
  function values(list, i)
    type(c_ptr), intent(in) :: list
    integer, intent(in) :: i
    real(c_double), pointer :: values(:)
    type(jaxbind_array), pointer :: arrays(:)
    integer(c_int64_t), pointer :: sizes(:)
    integer(c_int64_t) :: count
    call c_f_pointer(list, arrays, [i])
    count = 1
    if (arrays(i)%ndim > 0) then
      call c_f_pointer(arrays(i)%shape, sizes, [arrays(i)%ndim])
      count = product(sizes)
    end if
    call c_f_pointer(arrays(i)%data, values, [count])
  end function

  integer(c_int) function wave(c) bind(C)
    type(jaxbind_call), intent(in) :: c
    real(c_double), pointer :: a(:), y(:)
    a => values(c%args, 2)
    y => values(c%out, 1)
    y = a(1) * sin(values(c%args, 1))
    wave = 0
  end function

  integer(c_int) function wave_jvp(c) bind(C)
    type(jaxbind_call), intent(in) :: c
    real(c_double), pointer :: x(:), a(:), da(:), dy(:)
    x => values(c%args, 1)
    a => values(c%args, 2)
    da => values(c%args, c%n_args)
    dy => values(c%out, 1)
    dy = a(1) * cos(x) * values(c%args, c%n_args - 1) + da(1) * sin(x)
    wave_jvp = 0
  end function

  integer(c_int) function wave_vjp(c) bind(C)
    type(jaxbind_call), intent(in) :: c
    real(c_double), pointer :: x(:), a(:), dy(:), dx(:), da(:)
    x => values(c%args, 1)
    a => values(c%args, 2)
    dy => values(c%args, c%n_args)
    dx => values(c%out, 1)
    da => values(c%out, 2)
    dx = a(1) * cos(x) * dy
    da = sum(sin(x) * dy)
    wave_vjp = 0
  end function
end module
