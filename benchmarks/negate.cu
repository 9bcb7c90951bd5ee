// One CUDA kernel, launched by a jaxbind kernel and by a hand-written FFI handler.
#include <cuda_runtime.h>
#include <jaxbind/kernel.h>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

__global__ void negate_elements(const double* x, double* y, int64_t n) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] = -x[i];
}

static cudaError_t launch(const void* x, void* y, int64_t n, cudaStream_t stream) {
  negate_elements<<<(n + 255) / 256, 256, 0, stream>>>(static_cast<const double*>(x),
                                                       static_cast<double*>(y), n);
  return cudaGetLastError();
}

JAXBIND_KERNEL(negate) {
  const cudaError_t status = launch(call->args[0].data, call->out[0].data,
                                    jaxbind_size(&call->out[0]), cudaStream_t(call->stream));
  return status == cudaSuccess ? 0 : jaxbind_fail(call, cudaGetErrorString(status));
}

static ffi::Error by_hand(cudaStream_t stream, ffi::Buffer<ffi::F64> x,
                          ffi::ResultBuffer<ffi::F64> y) {
  const cudaError_t status = launch(x.untyped_data(), y->untyped_data(), x.element_count(), stream);
  return status == cudaSuccess ? ffi::Error::Success()
                               : ffi::Error::Internal(cudaGetErrorString(status));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(negate_handler, by_hand,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<ffi::Buffer<ffi::F64>>()
                                  .Ret<ffi::Buffer<ffi::F64>>());
