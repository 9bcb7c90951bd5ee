#include "dispatch.h"

#include <algorithm>
#include <charconv>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "core/ffi_frame.h"

namespace jaxbind::runtime {
namespace {

// Shows `visit` all that a call's plan depends on, as runs of numbers, while it returns true.
template <typename Visit>
bool walk_signature(const XLA_FFI_CallFrame& frame, const XLA_FFI_Array& layout, Visit visit) {
  const int64_t counts[] = {frame.args.size, frame.rets.size, int64_t(layout.size)};
  if (!visit(counts, 3) || !visit(static_cast<const int64_t*>(layout.data), layout.size))
    return false;
  for (int64_t i = 0; i < frame.args.size + frame.rets.size; ++i) {
    const XLA_FFI_Buffer& buffer = buffer_at(frame, i);
    const int64_t type[] = {buffer.dtype, buffer.rank};
    if (!visit(type, 2) || !visit(buffer.dims, buffer.rank)) return false;
  }
  return true;
}

}  // namespace

KernelTable::Site::Site(std::shared_ptr<Kernel> kernel, const XLA_FFI_CallFrame& frame,
                        const XLA_FFI_Array& layout)
    : call_site(std::move(kernel), {static_cast<const int64_t*>(layout.data),
                                    static_cast<const int64_t*>(layout.data) + layout.size}) {
  walk_signature(frame, layout, [&](const int64_t* numbers, size_t count) {
    signature.insert(signature.end(), numbers, numbers + count);
    return true;
  });
}

// Each run's length is in a run before it, so none can reach past the signature's end.
bool KernelTable::Site::serves(const XLA_FFI_CallFrame& frame, const XLA_FFI_Array& layout) const {
  const int64_t* expected = signature.data();
  return walk_signature(frame, layout, [&](const int64_t* numbers, size_t count) {
    return std::equal(numbers, numbers + count, std::exchange(expected, expected + count));
  });
}

KernelTable::KernelTable(const std::vector<std::shared_ptr<Kernel>>& kernels)
    : entries_(kernels.size()) {
  for (size_t i = 0; i < kernels.size(); ++i) entries_[i].kernel = kernels[i];
}

CallSite& KernelTable::site(const XLA_FFI_CallFrame& frame) {
  const auto& key = attribute<XLA_FFI_ByteSpan>(frame.attrs, "kernel", XLA_FFI_AttrType_STRING);
  const auto& layout = attribute<XLA_FFI_Array>(frame.attrs, "layout", XLA_FFI_AttrType_ARRAY);
  size_t index = entries_.size();
  std::from_chars(key.ptr, key.ptr + key.len, index);
  if (index >= entries_.size() || layout.dtype != XLA_FFI_DataType_S64)
    throw std::invalid_argument("The bundle is corrupt: its manifest lacks one of its kernels.");

  Entry& entry = entries_[index];
  const auto find = [&]() -> Site* {
    for (Site& site : entry.sites)
      if (site.serves(frame, layout)) return &site;
    return nullptr;
  };
  {
    const std::shared_lock reading(entry.mutex);
    if (Site* site = find()) return site->call_site;
  }
  const std::unique_lock adding(entry.mutex);
  Site* site = find();
  return (site ? *site : entry.sites.emplace_back(entry.kernel, frame, layout)).call_site;
}

XLA_FFI_Error* dispatch(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata)
    return host_handler(frame);
  XLA_FFI_TypeId type{kKernelTableType};
  XLA_FFI_ExecutionContext_Get_Args table{XLA_FFI_ExecutionContext_Get_Args_STRUCT_SIZE, nullptr,
                                          frame->ctx, &type, nullptr};
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_ExecutionContext_Get(&table)) return error;
  CallSite* site = nullptr;
  try {
    site = &static_cast<KernelTable*>(table.data)->site(*frame);
    site->run(*frame, execute_on_host);
    return nullptr;
  } catch (const std::exception& failure) {
    return make_error(frame->api, (site ? site->kernel->traits.label + " " : "") + failure.what());
  }
}

}  // namespace jaxbind::runtime
