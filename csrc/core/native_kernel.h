// A kernel with the C interface of jaxbind/kernel.h.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "core/kernel.h"
#include "jaxbind/kernel.h"

namespace jaxbind {

struct NativeKwarg {
  std::string name;
  int32_t dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};

// What a native kernel is told besides its arrays.
struct NativeSignature {
  int32_t n_primals = 0, n_results = 0;  // the other arguments are tangents or cotangents
  std::vector<NativeKwarg> kwargs;
  std::vector<std::vector<int64_t>> batch_axes;  // for each argument; empty if none is batched
  bool elementwise = false;  // rows are single elements, handed over in runs as 1-D arrays
};

struct CallWithError : jaxbind_call {
  std::string error;  // what the kernel has passed to `fail`
};

// Presents each row as a jaxbind_call.
class CallKernel : public Kernel {
 public:
  using Function = int (*)(jaxbind_call*);

  CallKernel(KernelTraits traits, NativeSignature signature);
  void run(Rows& rows) final;

  bool is_elementwise() const { return signature_.elementwise; }
  // Completes the arrays of `rows` for this kernel, and returns a call that points to them.
  jaxbind_call describe(Rows& rows) const;

  // Throws if the kernel fails in any way.
  [[gnu::always_inline]] void invoke(CallWithError& call) {
    int status;
    try {
      status = enter(&call);
    } catch (...) {
      report_exception();
    }
    if (status != 0 || !call.error.empty()) report_status(call, status);
  }

 private:
  [[noreturn, gnu::cold]] static void report_exception();
  [[noreturn, gnu::cold]] static void report_status(const CallWithError& call, int status);
  virtual int enter(jaxbind_call* call) = 0;

  const NativeSignature signature_;
  std::vector<std::vector<std::max_align_t>> kwarg_storage_;
  std::vector<jaxbind_kwarg> kwargs_;
};

class NativeKernel final : public CallKernel {
 public:
  // `owner` keeps the function's code loaded.
  NativeKernel(KernelTraits kernel_traits, Function function, NativeSignature signature,
               std::shared_ptr<void> owner)
      : CallKernel(std::move(kernel_traits), std::move(signature)), function_(function),
        owner_(std::move(owner)) {}

 private:
  int enter(jaxbind_call* call) override { return function_(call); }

  const Function function_;
  const std::shared_ptr<void> owner_;
};

}  // namespace jaxbind
