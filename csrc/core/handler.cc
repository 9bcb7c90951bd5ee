#include "core/handler.h"

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/batch_loop.h"
#include "core/embedder.h"
#include "core/ffi_frame.h"
#include "core/huge_pages.h"
#include "core/rows/small_array.h"

namespace jaxbind {
namespace {

class XlaThreadPool final : public ThreadPool {
 public:
  XlaThreadPool(XLA_FFI_CallFrame& frame, const Kernel& kernel) : frame_(frame), kernel_(kernel) {}

  int64_t size() override {
    int64_t threads = 1;
    XLA_FFI_ThreadPool_NumThreads_Args args{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr,
                                            frame_.ctx, &threads};
    return succeeded(frame_.api, frame_.api->XLA_FFI_ThreadPool_NumThreads(&args)) ? threads : 1;
  }

  bool schedule(void (*task)(void*), void* data) override {
    XLA_FFI_ThreadPool_Schedule_Args args{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr,
                                          frame_.ctx, task, data};
    return succeeded(frame_.api, frame_.api->XLA_FFI_ThreadPool_Schedule(&args));
  }

  std::function<void(const std::string&)> defer() override {
    const XLA_FFI_Api* api = frame_.api;
    XLA_FFI_Future_Create_Args args{XLA_FFI_Future_Create_Args_STRUCT_SIZE, nullptr, nullptr};
    if (!succeeded(api, api->XLA_FFI_Future_Create(&args)))
      throw std::runtime_error("could not make its call asynchronous");
    frame_.future = args.future;
    return [api, future = args.future, &label = kernel_.traits.label](const std::string& error) {
      if (error.empty()) {
        XLA_FFI_Future_SetAvailable_Args end{XLA_FFI_Future_SetAvailable_Args_STRUCT_SIZE, nullptr,
                                             future};
        succeeded(api, api->XLA_FFI_Future_SetAvailable(&end));
      } else {
        XLA_FFI_Future_SetError_Args end{XLA_FFI_Future_SetError_Args_STRUCT_SIZE, nullptr, future,
                                         make_error(api, label + " " + error)};
        succeeded(api, api->XLA_FFI_Future_SetError(&end));
      }
    };
  }

 private:
  XLA_FFI_CallFrame& frame_;
  const Kernel& kernel_;
};

// XLA ignores a handler whose version is above its own. We declare no state type here, because JAX
// could register one only after a backend has started, and an exported program needs the handler
// earlier than that.
void describe(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_Metadata& metadata =
      *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame.extension_start)->metadata;
  const int minor = frame.api ? std::min(XLA_FFI_API_MINOR, frame.api->api_version.minor_version)
                              : XLA_FFI_API_MINOR;
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, minor};
  metadata.traits = 0;
  metadata.state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
}

XLA_FFI_Error* register_state_type(const XLA_FFI_Api* api, XLA_FFI_TypeId& state_type) {
  static std::mutex mutex;
  static const XLA_FFI_TypeInfo info{XLA_FFI_TypeInfo_STRUCT_SIZE, nullptr,
                                     [](void* site) { delete static_cast<CallSite*>(site); }};
  const std::lock_guard<std::mutex> guard(mutex);
  if (state_type.type_id != 0) return nullptr;
  // The name is unique, since two platforms may share one XLA binary and so one table of types.
  const std::string name = "jaxbind.CallSite." + std::to_string(uintptr_t(&state_type));
  XLA_FFI_Type_Register_Args args{XLA_FFI_Type_Register_Args_STRUCT_SIZE, nullptr,
                                  {name.data(), name.size()}, &state_type, &info};
  return api->XLA_FFI_Type_Register(&args);
}

[[gnu::cold]] XLA_FFI_Error* instantiate(const XLA_FFI_CallFrame& frame,
                                         XLA_FFI_TypeId& state_type) {
  if (XLA_FFI_Error* error = register_state_type(frame.api, state_type)) return error;
  const auto& key = attribute<XLA_FFI_ByteSpan>(frame.attrs, "kernel", XLA_FFI_AttrType_STRING);
  const auto& layout = attribute<XLA_FFI_Array>(frame.attrs, "layout", XLA_FFI_AttrType_ARRAY);
  if (layout.dtype != XLA_FFI_DataType_S64)
    throw std::invalid_argument("the layout of jaxbind's custom call is not int64");
  const auto* entries = static_cast<const int64_t*>(layout.data);
  auto site = std::make_unique<CallSite>(embedder().find_kernel({key.ptr, key.len}),
                                         std::vector<int64_t>(entries, entries + layout.size));
  XLA_FFI_State_Set_Args args{XLA_FFI_State_Set_Args_STRUCT_SIZE, nullptr, frame.ctx,
                              XLA_FFI_ExecutionStage_INSTANTIATE, &state_type, site.get()};
  XLA_FFI_Error* error = frame.api->XLA_FFI_State_Set(&args);
  if (!error) static_cast<void>(site.release());
  return error;
}

}  // namespace

void CallSite::make_plan(const XLA_FFI_CallFrame& frame) {
  const std::lock_guard<std::mutex> guard(planning_);
  if (planned_) return;
  std::vector<BufferType> types;
  for (int64_t i = 0; i < frame.args.size + frame.rets.size; ++i) {
    const XLA_FFI_Buffer& buffer = buffer_at(frame, i);
    types.push_back({buffer.dtype, {buffer.dims, buffer.dims + buffer.rank}});
  }
  plan_.emplace(layout_, types, frame.args.size);
  small_call_ = SmallCall::prepare(*kernel, *plan_);
  planned_.store(true, std::memory_order_release);
}

void CallSite::run_with_buffers(XLA_FFI_CallFrame& frame, Execute execute) {
  SmallArray<void*> buffers(plan_->arrays.size());
  for (size_t i = 0; i < plan_->arrays.size(); ++i) buffers[i] = buffer_at(frame, i).data;
  execute(frame, *kernel, *plan_, buffers.data());
}

void CallSite::run(XLA_FFI_CallFrame& frame, Execute execute) {
  if (!planned_.load(std::memory_order_acquire)) make_plan(frame);
  if (small_call_ && execute == execute_on_host && !is_monitored()) return small_call_->run(frame);
  run_with_buffers(frame, execute);
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, XLA_FFI_TypeId& state_type, Execute execute) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    describe(*frame);
    return nullptr;
  }
  CallSite* site = nullptr;
  try {
    if (frame->stage == XLA_FFI_ExecutionStage_INSTANTIATE) return instantiate(*frame, state_type);
    XLA_FFI_State_Get_Args args{XLA_FFI_State_Get_Args_STRUCT_SIZE, nullptr, frame->ctx,
                                XLA_FFI_ExecutionStage_INSTANTIATE, &state_type, nullptr};
    if (XLA_FFI_Error* error = frame->api->XLA_FFI_State_Get(&args)) return error;
    site = static_cast<CallSite*>(args.state);
    site->run(*frame, execute);
    return nullptr;
  } catch (const std::exception& failure) {
    return make_error(frame->api, (site ? site->kernel->traits.label + " " : "") + failure.what());
  }
}

void execute_on_host(XLA_FFI_CallFrame& frame, Kernel& kernel, const Plan& plan,
                     void* const* buffers) {
  for (size_t i = plan.n_args; i < plan.arrays.size(); ++i)
    prefer_huge_pages(buffers[i], plan.arrays[i].buffer_bytes);
  XlaThreadPool pool(frame, kernel);
  run_rows(kernel, plan, buffers, &pool);
}

XLA_FFI_Error* host_handler(XLA_FFI_CallFrame* frame) {
  static XLA_FFI_TypeId state_type = XLA_FFI_UNKNOWN_TYPE_ID;
  return handle(frame, state_type, execute_on_host);
}

}  // namespace jaxbind
