// Softplus and its derivative as CUDA kernels. cuda_softplus.py compiles and binds them.
#include <cuda_runtime.h>
#include <jaxbind/kernel.h>

namespace {

__global__ void softplus_elements(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] = fmaxf(x[i], 0) + log1pf(expf(-fabsf(x[i])));
}

__global__ void scale_by_slope(const float* x, const float* seed, float* y, int64_t n) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] = seed[i] / (1 + expf(-x[i]));
}

const float* arg(const jaxbind_call* call, int i) {
  return static_cast<const float*>(call->args[i].data);
}

template <typename Kernel, typename... Args>
int launch(jaxbind_call* call, Kernel kernel, Args... args) {
  if (!call->stream) return jaxbind_fail(call, "this is a CUDA kernel: pass device=\"cuda\"");
  if (call->args[0].dtype != JAXBIND_F32) return jaxbind_fail(call, "softplus needs float32");
  const int64_t n = jaxbind_size(&call->out[0]);
  if (n == 0) return 0;
  kernel<<<(n + 255) / 256, 256, 0, static_cast<cudaStream_t>(call->stream)>>>(
      args..., static_cast<float*>(call->out[0].data), n);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? 0 : jaxbind_fail(call, cudaGetErrorString(status));
}

}  // namespace

JAXBIND_KERNEL(softplus) { return launch(call, softplus_elements, arg(call, 0)); }

// The Jacobian is diagonal, so this is both the jvp and the vjp. It gets x, softplus(x), the seed.
JAXBIND_KERNEL(softplus_derivative) {
  return launch(call, scale_by_slope, arg(call, 0), arg(call, 2));
}
