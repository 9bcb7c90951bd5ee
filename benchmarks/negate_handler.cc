// What jaxbind's native kernels compete with: a handler written by hand on XLA's FFI.
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error negate(ffi::Buffer<ffi::F64> x, ffi::ResultBuffer<ffi::F64> y) {
  const double* in = x.typed_data();
  double* out = y->typed_data();
  for (size_t i = 0, n = x.element_count(); i < n; ++i) out[i] = -in[i];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    negate_handler, negate,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F64>>().Ret<ffi::Buffer<ffi::F64>>());
