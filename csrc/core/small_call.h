// The call of a native kernel on one small row. Setting up the loop over rows would take longer than
// such a kernel does, so all that its calls share is worked out once, at the first.
#pragma once

#include <memory>
#include <vector>

#include "core/embedder.h"
#include "core/native_kernel.h"
#include "core/rows/plan.h"
#include "xla/ffi/api/c_api.h"

namespace jaxbind {

// It makes the same checks as `run_rows`, but tells a monitor nothing.
class SmallCall {
 public:
  // Null if the call is of another kind. `kernel` and `plan` must outlive the result.
  static std::unique_ptr<const SmallCall> prepare(Kernel& kernel, const Plan& plan);

  SmallCall(CallKernel& kernel, const Plan& plan);
  void run(const XLA_FFI_CallFrame& frame) const;

 private:
  struct CheckedOutput {
    size_t index;  // counts the arguments too
    size_t bytes;
  };

  // Gives `use` a cursor at the row of `arrays`, which the code for failures needs.
  template <typename Use>
  [[gnu::cold, gnu::noinline]] void with_rows(const jaxbind_array* arrays, Use use) const;

  CallKernel& kernel_;
  const Plan& plan_;
  Embedder& embedder_;
  jaxbind_call call_;                  // lacks its arrays
  std::vector<jaxbind_array> arrays_;  // lack their data
  std::vector<CheckedOutput> checked_;
};

}  // namespace jaxbind
