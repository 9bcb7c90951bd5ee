// The XLA FFI handlers. They use XLA's C interface, since its C++ interface would decode the
// attributes again in every call.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/kernel.h"
#include "core/rows/plan.h"
#include "core/small_call.h"
#include "xla/ffi/api/c_api.h"

namespace jaxbind {

using Execute = void (*)(XLA_FFI_CallFrame& frame, Kernel& kernel, const Plan& plan,
                         void* const* buffers);

// The state of one custom call in one executable. The executable owns it, and it owns the kernel.
class CallSite {
 public:
  CallSite(std::shared_ptr<Kernel> site_kernel, std::vector<int64_t> layout)
      : kernel(std::move(site_kernel)), layout_(std::move(layout)) {}

  // Hands the frame's buffers to `execute`. Throws std::exception on failure.
  void run(XLA_FFI_CallFrame& frame, Execute execute);

  const std::shared_ptr<Kernel> kernel;

 private:
  // Sizes come from the buffers, since the partitioner changes them after lowering.
  [[gnu::cold]] void make_plan(const XLA_FFI_CallFrame& frame);
  [[gnu::noinline]] void run_with_buffers(XLA_FFI_CallFrame& frame, Execute execute);

  const std::vector<int64_t> layout_;
  std::mutex planning_;
  std::atomic<bool> planned_{false};
  std::optional<Plan> plan_;
  std::unique_ptr<const SmallCall> small_call_;  // may be null
};

// Serves both the instantiate and the execute stage. Each XLA binary in the process numbers state
// types on its own, so each platform has its own `state_type`.
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, XLA_FFI_TypeId& state_type, Execute execute);

// Runs the kernel on host buffers, with XLA's thread pool.
void execute_on_host(XLA_FFI_CallFrame& frame, Kernel& kernel, const Plan& plan,
                     void* const* buffers);

XLA_FFI_Error* host_handler(XLA_FFI_CallFrame* frame);

}  // namespace jaxbind
