// A kernel that is the compiled inner loop of a NumPy ufunc. It runs without the GIL.
#pragma once

#include "core/kernel.h"
#include "python/interpreter.h"
#include "python/numpy_api.h"

namespace jaxbind {

class UfuncKernel final : public Kernel {
 public:
  // `loop` indexes ufunc.types. Each row is one element.
  UfuncKernel(KernelTraits traits, PyObject* ufunc, int loop);
  void run(Rows& rows) override;

  // Loops in NumPy's newer style are listed in ufunc.types but have no function there.
  static bool has_loop(PyObject* ufunc, int loop);

 private:
  const SharedRef ufunc_;
  const PyUFuncGenericFunction function_;
  void* const data_;
};

}  // namespace jaxbind
