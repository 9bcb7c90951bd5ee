// The XLA FFI handler for CUDA programs.
#pragma once

#include "xla/ffi/api/c_api.h"

namespace jaxbind::cuda {

// Device kernels get XLA's buffers and stream. Host kernels get copies, once for all rows.
XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame);

}  // namespace jaxbind::cuda
