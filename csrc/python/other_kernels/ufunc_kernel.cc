#include "python/other_kernels/ufunc_kernel.h"

#include "core/rows/rows.h"

namespace jaxbind {
namespace {

const PyUFuncObject& fields(PyObject* ufunc) { return *reinterpret_cast<PyUFuncObject*>(ufunc); }

}  // namespace

bool UfuncKernel::has_loop(PyObject* ufunc, int loop) {
  const PyUFuncObject& object = fields(ufunc);
  return loop >= 0 && loop < object.ntypes && object.functions && object.functions[loop];
}

UfuncKernel::UfuncKernel(KernelTraits kernel_traits, PyObject* ufunc, int loop)
    : Kernel(std::move(kernel_traits)), ufunc_(share(ufunc)),
      function_(fields(ufunc).functions[loop]),
      data_(fields(ufunc).data ? fields(ufunc).data[loop] : nullptr) {}

void UfuncKernel::run(Rows& rows) {
  const size_t n_arrays = rows.plan.arrays.size();
  SmallArray<char*> data(n_arrays);
  SmallArray<npy_intp> steps(n_arrays);
  keep_thread_state();
  rows.in_runs = true;
  while (!rows.done()) {
    for (size_t i = 0; i < n_arrays; ++i) {
      data[i] = static_cast<char*>(rows.arrays()[i].data);
      steps[i] = rows.plan.arrays[i].strides.back();
    }
    const npy_intp length = rows.run_length();
    function_(data.data(), &length, steps.data(), data_);
    throw_pending_error();
    rows.advance(length);
  }
}

}  // namespace jaxbind
