#include "cuda/cuda_handler.h"

#include <atomic>
#include <stdexcept>
#include <string_view>

#include "core/batch_loop.h"
#include "core/ffi_frame.h"
#include "core/handler.h"
#include "cuda/driver.h"
#include "cuda/staging_memory.h"

namespace jaxbind::cuda {
namespace {

constexpr size_t kAlignment = 64;

Placement placement_of(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame.ctx, nullptr};
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                        frame.ctx, 0};
  if (!succeeded(frame.api, frame.api->XLA_FFI_Stream_Get(&stream)) ||
      !succeeded(frame.api, frame.api->XLA_FFI_DeviceOrdinal_Get(&device)))
    throw std::runtime_error("could not get its CUDA stream and device from XLA");
  return {stream.stream, device.device_ordinal};
}

void run_staged(Kernel& kernel, const Plan& plan, void* const* on_device, Context context,
                Stream stream) {
  const size_t count = plan.arrays.size();
  SmallArray<size_t> offsets(count);
  size_t bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    offsets[i] = bytes;
    const size_t size = i < plan.n_args ? plan.arrays[i].used_bytes : plan.arrays[i].buffer_bytes;
    bytes += (size + kAlignment - 1) / kAlignment * kAlignment;
  }
  const StagingMemory memory(bytes, context, stream);
  SmallArray<void*> on_host(count);
  for (size_t i = 0; i < count; ++i) on_host[i] = memory.data() + offsets[i];

  for (size_t i = 0; i < plan.n_args; ++i)
    copy_to_host(on_host[i], on_device[i], plan.arrays[i].used_bytes, stream);
  synchronize(stream);
  run_rows(kernel, plan, on_host.data(), nullptr);
  for (size_t i = plan.n_args; i < count; ++i)
    copy_to_device(on_device[i], on_host[i], plan.arrays[i].buffer_bytes, stream);
}

void execute(XLA_FFI_CallFrame& frame, Kernel& kernel, const Plan& plan, void* const* buffers) {
  const Placement placement = placement_of(frame);
  const auto stream = static_cast<Stream>(placement.stream);
  const ContextScope scope(stream);
  if (!kernel.traits.on_device) return run_staged(kernel, plan, buffers, scope.context, stream);
  if (!plan.plain_outputs) throw std::logic_error("cannot sum or pad its outputs on the GPU");
  // A kernel that waits for its stream holds its locks meanwhile. If a collective is ahead of it on
  // the stream, another GPU may need those locks to get there. So wait first, without them.
  if (!kernel.traits.locks.empty() && has_several_devices()) synchronize(stream);
  run_rows(kernel, plan, buffers, nullptr, placement);
}

void execute_offloaded(XLA_FFI_CallFrame& frame, Kernel& kernel, const Plan& plan,
                       void* const* buffers) {
  if (kernel.traits.on_device) throw std::runtime_error("cannot run its GPU kernel on the host");
  execute_on_host(frame, kernel, plan, buffers);
}

XLA_FFI_Error* offloaded_handler(XLA_FFI_CallFrame* frame) {
  static XLA_FFI_TypeId state_type = XLA_FFI_UNKNOWN_TYPE_ID;
  return handle(frame, state_type, execute_offloaded);
}

// Under compute_on("device_host"), the CUDA plugin's own CPU compiler looks in the plugin's own
// registry, and aborts if the target is not there. JAX has no way to put a host handler into it.
void register_for_offloading(const XLA_FFI_Api* api) {
  constexpr std::string_view platform = "Host";
  XLA_FFI_Handler_Bundle stages{};  // newer headers have more of them
  stages.instantiate = stages.execute = offloaded_handler;
  for (const std::string_view target : {"jaxbind", "jaxbind_partitioned"}) {
    XLA_FFI_Handler_Register_Args args{XLA_FFI_Handler_Register_Args_STRUCT_SIZE,
                                       nullptr,
                                       {target.data(), target.size()},
                                       {platform.data(), platform.size()},
                                       stages,
                                       0};
    // It is refused only by an XLA that has jaxbind's host handler already.
    succeeded(api, api->XLA_FFI_Handler_Register(&args));
  }
}

}  // namespace

XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  static XLA_FFI_TypeId state_type = XLA_FFI_UNKNOWN_TYPE_ID;
  // XLA asks for metadata when the handler is registered. That is the first time that we get the
  // API of the plugin's XLA.
  static std::atomic<bool> is_introduced{false};
  const auto* extension = frame->extension_start;  // jaxlib 0.11 renames its type
  const bool is_metadata = extension && extension->type == XLA_FFI_Extension_Metadata;
  if (is_metadata && frame->api && !is_introduced.exchange(true))
    register_for_offloading(frame->api);
  return handle(frame, state_type, execute);
}

}  // namespace jaxbind::cuda
