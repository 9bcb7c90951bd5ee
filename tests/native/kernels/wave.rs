//! y = a sin(x). The two structs mirror jaxbind/kernel.h.
use std::os::raw::{c_char, c_int, c_void};
use std::slice;

const F64: i32 = 12;

#[repr(C)]
pub struct Array {
    data: *mut c_void,
    shape: *const i64,
    batch_axes: *const i64,
    dtype: i32,
    ndim: i32,
    n_batch_axes: i32,
    needed: i32,
}

#[repr(C)]
pub struct Call {
    abi_version: i32,
    n_args: i32,
    n_out: i32,
    n_kwargs: i32,
    n_primals: i32,
    n_results: i32,
    n_seeds: i32,
    device: i32,
    args: *const Array,
    out: *const Array,
    kwargs: *const c_void,
    stream: *mut c_void,
    fail: unsafe extern "C" fn(*mut Call, *const c_char) -> c_int,
}

unsafe fn parts(list: *const Array, i: i32) -> (*mut f64, usize) {
    let array = &*list.add(i as usize);
    let size: i64 = (0..array.ndim as usize).map(|axis| *array.shape.add(axis)).product();
    (array.data.cast(), size as usize)
}

unsafe fn arg<'a>(call: *const Call, i: i32) -> &'a [f64] {
    let (data, size) = parts((*call).args, i);
    slice::from_raw_parts(data, size)
}

unsafe fn out<'a>(call: *const Call, i: i32) -> &'a mut [f64] {
    let (data, size) = parts((*call).out, i);
    slice::from_raw_parts_mut(data, size)
}

#[no_mangle]
pub unsafe extern "C" fn wave(call: *mut Call) -> c_int {
    if (*(*call).args).dtype != F64 {
        return ((*call).fail)(call, b"wave needs float64\0".as_ptr().cast());
    }
    for (y, x) in out(call, 0).iter_mut().zip(arg(call, 0)) {
        *y = arg(call, 1)[0] * x.sin();
    }
    0
}

#[no_mangle]
pub unsafe extern "C" fn wave_jvp(call: *mut Call) -> c_int {
    let (x, a) = (arg(call, 0), arg(call, 1)[0]);
    let (dx, da) = (arg(call, (*call).n_args - 2), arg(call, (*call).n_args - 1)[0]);
    for (i, dy) in out(call, 0).iter_mut().enumerate() {
        *dy = a * x[i].cos() * dx[i] + da * x[i].sin();
    }
    0
}

#[no_mangle]
pub unsafe extern "C" fn wave_vjp(call: *mut Call) -> c_int {
    let (x, a, dy) = (arg(call, 0), arg(call, 1)[0], arg(call, (*call).n_args - 1));
    for (i, dx) in out(call, 0).iter_mut().enumerate() {
        *dx = a * x[i].cos() * dy[i];
    }
    out(call, 1)[0] = x.iter().zip(dy).map(|(x, dy)| x.sin() * dy).sum();
    0
}
