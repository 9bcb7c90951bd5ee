#include "core/native_kernel.h"

#include <cstring>
#include <stdexcept>

#include "core/embedder.h"
#include "core/markers.h"
#include "core/rows/rows.h"

namespace jaxbind {
namespace {

// The length of the UTF-8 character at `text`, or 0 if there is none.
size_t character_length(const unsigned char* text) {
  const unsigned lead = text[0];
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  // The second byte's range rules out overlong forms, surrogates, and what lies past U+10FFFF.
  const unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (text[1] < low || text[1] > high) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (size_t i = 2; i < length; ++i)
    if ((text[i] & 0xC0) != 0x80) return 0;
  return length;
}

// A message must be valid UTF-8, or JAX raises a UnicodeDecodeError in its place.
std::string valid_utf8(const char* text) {
  std::string valid;
  while (*text) {
    const size_t length = character_length(reinterpret_cast<const unsigned char*>(text));
    valid.append(length ? text : "?", length ? length : 1);
    text += length ? length : 1;
  }
  return valid;
}

// A later message is appended, so that the first one, which names the cause, is never lost.
int record_failure(jaxbind_call* call, const char* message) {
  std::string& error = static_cast<CallWithError*>(call)->error;
  error += error.empty() ? "failed: " : " ";
  error += message ? valid_utf8(message) : "(no message)";
  return 1;
}

}  // namespace

CallKernel::CallKernel(KernelTraits kernel_traits, NativeSignature signature)
    : Kernel(std::move(kernel_traits)), signature_(std::move(signature)) {
  for (const NativeKwarg& kwarg : signature_.kwargs) {
    // The copy is aligned for any type. It has a zero after the value, which terminates a string.
    const size_t units = kwarg.bytes.size() / sizeof(std::max_align_t) + 1;
    void* data = kwarg_storage_.emplace_back(units).data();
    std::memset(data, 0, units * sizeof(std::max_align_t));
    std::memcpy(data, kwarg.bytes.data(), kwarg.bytes.size());
    const auto ndim = static_cast<int32_t>(kwarg.shape.size());
    kwargs_.push_back(
        {kwarg.name.c_str(), {data, kwarg.shape.data(), nullptr, kwarg.dtype, ndim, 0, 1}});
  }
}

jaxbind_call CallKernel::describe(Rows& rows) const {
  const size_t n_args = rows.plan.n_args, n_out = rows.n_arrays - n_args;
  jaxbind_array* arrays = rows.arrays();
  for (size_t i = 0; i < n_args && i < signature_.batch_axes.size(); ++i) {
    arrays[i].batch_axes = signature_.batch_axes[i].data();
    arrays[i].n_batch_axes = static_cast<int32_t>(signature_.batch_axes[i].size());
  }
  if (!traits.needed.empty())
    for (size_t i = 0; i < n_out; ++i) arrays[n_args + i].needed = needs(i);

  jaxbind_call call;
  call.abi_version = JAXBIND_ABI_VERSION;
  call.n_args = static_cast<int32_t>(n_args);
  call.n_out = static_cast<int32_t>(n_out);
  call.n_kwargs = static_cast<int32_t>(kwargs_.size());
  call.n_primals = signature_.n_primals;
  call.n_results = signature_.n_results;
  call.n_seeds = call.n_args - call.n_primals - call.n_results;
  call.device = rows.placement.device;
  call.args = arrays;
  call.out = arrays + n_args;
  call.kwargs = kwargs_.data();
  call.stream = rows.placement.stream;
  call.fail = record_failure;
  return call;
}

void CallKernel::report_exception() {
  try {
    throw;
  } catch (const WholeMessage&) {
    throw;
  } catch (const std::exception& exception) {
    throw RowFailure("threw a C++ exception: " + valid_utf8(exception.what()));
  } catch (...) {
    throw RowFailure("threw a C++ exception that is not a std::exception");
  }
}

void CallKernel::report_status(const CallWithError& call, int status) {
  throw RowFailure(call.error.empty() ? "failed with status " + std::to_string(status) : call.error);
}

void CallKernel::run(Rows& rows) {
  CallWithError call{describe(rows), {}};
  while (!rows.done()) {
    const int64_t count = signature_.elementwise ? rows.widen_to_run() : 1;
    compute_checked(*this, rows, [&] { invoke(call); });
    rows.advance(count);
  }
  embedder().throw_pending_error();
}

}  // namespace jaxbind
