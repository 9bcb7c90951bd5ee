// Handlers as someone would have written them for jax.ffi.ffi_call.
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error multiply(ffi::Buffer<ffi::F64> x, ffi::Buffer<ffi::F64> y, double scale,
                           ffi::ResultBuffer<ffi::F64> out) {
  if (scale < 0) return ffi::Error::InvalidArgument("scale must not be negative");
  // Repeats the shorter operand, which serves leading axes of size 1.
  for (size_t i = 0; i < out->element_count(); ++i)
    out->typed_data()[i] =
        scale * x.typed_data()[i % x.element_count()] * y.typed_data()[i % y.element_count()];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(Multiply, multiply,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::F64>>()
                                  .Arg<ffi::Buffer<ffi::F64>>()
                                  .Attr<double>("scale")
                                  .Ret<ffi::Buffer<ffi::F64>>());
