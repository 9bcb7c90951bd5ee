// Reads the buffers and attributes from XLA's call frame, and makes the errors that XLA takes.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "xla/ffi/api/c_api.h"

namespace jaxbind {

inline XLA_FFI_Error* make_error(const XLA_FFI_Api* api, const std::string& message) {
  XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message.c_str(),
                                 XLA_FFI_Error_Code_INTERNAL};
  return api->XLA_FFI_Error_Create(&args);
}

// Takes the result of a function of XLA's interface, and frees it.
inline bool succeeded(const XLA_FFI_Api* api, XLA_FFI_Error* error) {
  if (!error) return true;
  XLA_FFI_Error_Destroy_Args args{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  api->XLA_FFI_Error_Destroy(&args);
  return false;
}

// The buffers are numbered with the arguments first, and then the results.
inline const XLA_FFI_Buffer& buffer_at(const XLA_FFI_CallFrame& frame, int64_t i) {
  void* buffer = i < frame.args.size ? frame.args.args[i] : frame.rets.rets[i - frame.args.size];
  return *static_cast<const XLA_FFI_Buffer*>(buffer);
}

template <typename T>
const T& attribute(const XLA_FFI_Attrs& attrs, std::string_view name, XLA_FFI_AttrType type) {
  for (int64_t i = 0; i < attrs.size; ++i)
    if (name == std::string_view(attrs.names[i]->ptr, attrs.names[i]->len) && attrs.types[i] == type)
      return *static_cast<const T*>(attrs.attrs[i]);
  throw std::invalid_argument("jaxbind's custom call lacks the attribute " + std::string(name));
}

}  // namespace jaxbind
