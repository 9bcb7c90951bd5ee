// A kernel that is a Python function on NumPy arrays.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/kernel.h"
#include "python/arrays.h"
#include "python/interpreter.h"

namespace jaxbind {

// How the function is called. The last two spare the simplest functions a wrapper in Python.
enum class Convention {
  kBuffers,  // function(out, args, extra)
  kInPlace,  // function(*args, out=out[0])
  kReturns,  // function(*args); extra(result, out) stores a result that is not ready to copy
};

class PythonKernel final : public Kernel {
 public:
  PythonKernel(KernelTraits traits, Convention convention, PyObject* function, PyObject* extra);
  ~PythonKernel() override;
  void run(Rows& rows) override;

 private:
  // For one combination of shapes and dtypes. The GIL guards it.
  struct Signature {
    bool tried = false;
    std::unique_ptr<Arrays> idle_views;
  };

  Signature& signature_of(const Plan& plan);
  void compute_on_copies(Rows& rows);
  void compute_on_views(Rows& rows, std::unique_ptr<Arrays>& views);
  std::string call(const Arrays& arrays, const Plan& plan);

  const Convention convention_;
  const SharedRef function_, extra_;
  std::map<std::vector<int64_t>, Signature> signatures_;
  bool keeps_arrays_ = false;
};

}  // namespace jaxbind
