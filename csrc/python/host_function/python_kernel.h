// A kernel that is a Python function on NumPy arrays.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/kernel.h"
#include "python/host_function/arrays.h"
#include "python/host_function/large_arguments.h"
#include "python/host_function/stall_watch.h"
#include "python/interpreter.h"

namespace jaxbind {

// How the function is called. All but the first spare the simplest functions a wrapper in Python.
enum class Convention {
  kBuffers,  // function(out, args, extra)
  kInPlace,  // function(*args, out=out[0])
  kReturns,  // function(*args); extra(result, out) stores a result that is not ready to copy
  kJvp,      // the same for function(arguments, result, tangents), with `n_primals` arguments
  kVjp,      // the same for function(arguments, result, cotangent), which returns a tuple
};

struct PythonOptions {
  Convention convention = Convention::kBuffers;
  size_t n_primals = 0;
  // Arguments up to this size are always writable copies, and LargeArguments decides about the
  // rest. With 0, all arguments are read-only, and they are views after a first call on copies.
  size_t copied_bytes = 0;
};

class PythonKernel final : public Kernel {
 public:
  PythonKernel(KernelTraits traits, PythonOptions options, PyObject* function, PyObject* extra);
  ~PythonKernel() override;
  void run(Rows& rows) override;
  bool is_python() const override { return true; }

 private:
  // For one combination of shapes and dtypes.
  struct Signature {
    Signature(const Plan& plan, size_t small_bytes) : large(plan, small_bytes) {}

    LargeArguments large;
    std::atomic<bool> tried{false};
    std::unique_ptr<Arrays> idle_arrays;  // the GIL guards it; without one it stays empty
  };

  bool owns_arguments() const { return options_.copied_bytes > 0; }
  Signature& signature_of(const Plan& plan);
  std::vector<bool> usual_views(const Plan& plan) const;
  void compute_on_copies(Rows& rows);
  void compute_as_usual(Rows& rows, std::unique_ptr<Arrays>& arrays);
  void compute_with_large_arguments(Rows& rows, LargeArguments& large,
                                    std::unique_ptr<Arrays>& arrays,
                                    LargeArguments::Clock::time_point& time);
  std::exception_ptr rerun_if_refused(Rows& rows, LargeArguments& large,
                                      std::unique_ptr<Arrays>& arrays, std::exception_ptr error);
  void check_views(Rows& rows, std::unique_ptr<Arrays>& arrays, const std::exception_ptr& error);
  std::exception_ptr call(const Arrays& arrays, const Plan& plan);
  Ref call_function(const Arrays& arrays, size_t n_args);
  bool copy_results(PyObject* result, const Arrays& arrays, const Plan& plan);

  const PythonOptions options_;
  const std::shared_ptr<StallWatch> watch_;
  const SharedRef function_, extra_, keywords_;
  std::mutex adding_signature_;  // never held while Python runs
  std::map<std::vector<int64_t>, Signature> signatures_;
  std::atomic<bool> needs_copies_{false};  // it has kept a read-only array, or written into one
};

// Copies each result into its output. Stops, with false, at one that needs converting.
bool copy_exact_results(PyObject* results, PyObject* outputs);

}  // namespace jaxbind
