// Plays XLA's GPU runtime on the CPU backend: calls jaxbind's real CUDA handler with a stream of
// the stand-in driver, and with buffers that only work on that stream fills and reads.
#include <cstdint>
#include <map>
#include <vector>

#include "xla/ffi/api/c_api.h"

extern "C" {
void* stand_in_stream(int device);
void stand_in_copy(void* stream, void* to, const void* from, size_t bytes);
void stand_in_drain(void* stream);
void stand_in_await_peers(void* stream);
XLA_FFI_Handler* stand_in_cuda_handler;
XLA_FFI_Handler* stand_in_offloaded_handler;  // what that one has registered for the host
}

namespace {

thread_local void* current_stream;

size_t size_of(const XLA_FFI_Buffer& buffer) {
  size_t bytes = 1;
  switch (buffer.dtype) {
    case XLA_FFI_DataType_C128: bytes *= 2; [[fallthrough]];
    case XLA_FFI_DataType_C64: case XLA_FFI_DataType_F64: case XLA_FFI_DataType_S64:
    case XLA_FFI_DataType_U64: bytes *= 2; [[fallthrough]];
    case XLA_FFI_DataType_F32: case XLA_FFI_DataType_S32: case XLA_FFI_DataType_U32:
      bytes *= 2; [[fallthrough]];
    case XLA_FFI_DataType_F16: case XLA_FFI_DataType_BF16: case XLA_FFI_DataType_S16:
    case XLA_FFI_DataType_U16: bytes *= 2; [[fallthrough]];
    default: break;
  }
  for (int64_t i = 0; i < buffer.rank; ++i) bytes *= buffer.dims[i];
  return bytes;
}

// As the plugin would, which has a registry of its own.
XLA_FFI_Error* ask_for_metadata(XLA_FFI_CallFrame frame) {
  XLA_FFI_Api api = *frame.api;
  api.XLA_FFI_Handler_Register = [](XLA_FFI_Handler_Register_Args* args) -> XLA_FFI_Error* {
    stand_in_offloaded_handler = args->bundle.execute;
    return nullptr;
  };
  frame.api = &api;
  return stand_in_cuda_handler(&frame);
}

}  // namespace

extern "C" XLA_FFI_Error* stand_in_handler(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start) return ask_for_metadata(*frame);
  if (frame->stage != XLA_FFI_ExecutionStage_EXECUTE) return stand_in_cuda_handler(frame);

  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                        frame->ctx, 0};
  frame->api->XLA_FFI_DeviceOrdinal_Get(&device);
  thread_local std::map<int, void*> streams;
  void*& stream = streams[device.device_ordinal];
  if (!stream) stream = stand_in_stream(device.device_ordinal);
  current_stream = stream;
  if (device.device_ordinal == 0) stand_in_await_peers(stream);

  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = current_stream;
    return nullptr;
  };
  const int64_t n_args = frame->args.size, count = n_args + frame->rets.size;
  const auto real = [&](int64_t i) {
    return static_cast<XLA_FFI_Buffer*>(i < n_args ? frame->args.args[i] : frame->rets.rets[i - n_args]);
  };
  std::vector<std::vector<char>> memory;
  std::vector<XLA_FFI_Buffer> buffers(count);
  std::vector<void*> pointers;
  for (int64_t i = 0; i < count; ++i) {
    buffers[i] = *real(i);
    buffers[i].data = memory.emplace_back(size_of(*real(i)) + 1, 0x55).data();
    pointers.push_back(&buffers[i]);
    if (i < n_args) stand_in_copy(stream, buffers[i].data, real(i)->data, size_of(*real(i)));
  }

  XLA_FFI_CallFrame on_gpu = *frame;
  on_gpu.api = &api;
  on_gpu.args.args = pointers.data();
  on_gpu.rets.rets = pointers.data() + n_args;
  XLA_FFI_Error* error = stand_in_cuda_handler(&on_gpu);
  for (int64_t i = n_args; i < count; ++i)
    stand_in_copy(stream, real(i)->data, buffers[i].data, size_of(*real(i)));
  stand_in_drain(stream);
  return error;
}
