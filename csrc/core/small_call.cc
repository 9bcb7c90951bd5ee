#include "core/small_call.h"

#include <algorithm>

#include "core/float_mode.h"
#include "core/markers.h"
#include "core/rows/failed_row.h"
#include "core/rows/rows.h"
#include "core/zero_seeds.h"

namespace jaxbind {
namespace {

constexpr size_t kMaxArrays = 32;
constexpr size_t kMaxBytes = size_t{1} << 20;  // of an array; larger outputs may want huge pages

}  // namespace

std::unique_ptr<const SmallCall> SmallCall::prepare(Kernel& kernel, const Plan& plan) {
  auto* native = dynamic_cast<CallKernel*>(&kernel);
  const auto is_small = [](const ArrayPlan& array) { return array.buffer_bytes <= kMaxBytes; };
  if (!native || native->is_elementwise() || plan.rows != 1 || !plan.plain_outputs ||
      plan.arrays.size() > kMaxArrays ||
      !std::all_of(plan.arrays.begin(), plan.arrays.end(), is_small))
    return nullptr;
  return std::make_unique<SmallCall>(*native, plan);
}

SmallCall::SmallCall(CallKernel& kernel, const Plan& plan)
    : kernel_(kernel), plan_(plan), embedder_(embedder()) {
  void* const no_buffers[kMaxArrays] = {};
  Rows rows(plan, no_buffers, 0, 1, nullptr, {});
  call_ = kernel.describe(rows);
  arrays_.assign(rows.arrays(), rows.arrays() + rows.n_arrays);
  if (kernel.traits.unwritten_remedy.empty()) return;
  for (size_t i = plan.n_args; i < rows.n_arrays; ++i)
    if (markers::is_checked(kernel, plan, i)) checked_.push_back({i, rows.bytes(i)});
}

template <typename Use>
void SmallCall::with_rows(const jaxbind_array* arrays, Use use) const {
  void* buffers[kMaxArrays];
  for (size_t i = 0; i < arrays_.size(); ++i) buffers[i] = arrays[i].data;
  Rows rows(plan_, buffers, 0, 1, nullptr, {});
  use(rows);
}

void SmallCall::run(const XLA_FFI_CallFrame& frame) const {
  // These are on the stack, since several threads may run the same call site at once.
  jaxbind_array arrays[kMaxArrays];
  const auto fill = [&](size_t i, const void* buffer) {
    arrays[i] = arrays_[i];
    arrays[i].data = static_cast<const XLA_FFI_Buffer*>(buffer)->data;
  };
  const auto n_args = static_cast<size_t>(call_.n_args), n_out = static_cast<size_t>(call_.n_out);
  for (size_t i = 0; i < n_args; ++i) fill(i, frame.args.args[i]);
  for (size_t i = 0; i < n_out; ++i) fill(n_args + i, frame.rets.rets[i]);
  CallWithError call{call_, {}};
  call.args = arrays;
  call.out = arrays + n_args;

  kernel_.count_call();
  const HeldLocks held(kernel_.traits.locks, kernel_.traits.label);
  const IeeeMode ieee;
  if (!kernel_.traits.seed_starts.empty() && skip_if_seeds_are_zero(kernel_, plan_, arrays, 1)) return;
  try {
    for (const auto& [i, bytes] : checked_)
      markers::set(static_cast<char*>(arrays[i].data), bytes, markers::kFirst);
    kernel_.invoke(call);
    for (const auto& [i, bytes] : checked_) {
      if (!markers::stand(static_cast<char*>(arrays[i].data), bytes, markers::kFirst)) continue;
      auto compute = [&] { kernel_.invoke(call); };
      with_rows(arrays, [&](Rows& rows) { markers::retry(kernel_, rows, compute); });
      break;
    }
    embedder_.throw_pending_error();
  } catch (const std::exception&) {
    with_rows(arrays, [&](Rows& rows) { handle_failure(kernel_, rows); });
  }
}

}  // namespace jaxbind
