// y = a sin(x), as TVM-FFI functions built on TVM's own headers.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <cmath>

namespace {

using tvm::ffi::Tensor;
using View = tvm::ffi::TensorView;

double* values(View tensor) { return static_cast<double*>(tensor.data_ptr()); }

void wave(View x, View a, View y) {
  if (x.dtype().bits != 64) TVM_FFI_THROW(ValueError) << "wave needs float64";
  for (int64_t i = 0; i < x.numel(); ++i) values(y)[i] = *values(a) * std::sin(values(x)[i]);
}

// Owning tensors must work as well as views, and a result must be let go.
Tensor wave_jvp(Tensor x, Tensor a, Tensor, Tensor dx, Tensor da, Tensor dy) {
  for (int64_t i = 0; i < x.numel(); ++i)
    values(dy)[i] = *values(a) * std::cos(values(x)[i]) * values(dx)[i] +
                    *values(da) * std::sin(values(x)[i]);
  return dy;
}

void wave_vjp(View x, View a, View, View dy, View dx, View da) {
  *values(da) = 0;
  for (int64_t i = 0; i < x.numel(); ++i) {
    values(dx)[i] = *values(a) * std::cos(values(x)[i]) * values(dy)[i];
    *values(da) += std::sin(values(x)[i]) * values(dy)[i];
  }
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(wave, wave);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(wave_jvp, wave_jvp);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(wave_vjp, wave_vjp);
