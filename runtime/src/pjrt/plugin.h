// XLA, as a PJRT plugin with one client on one CPU device.
#pragma once

#include <memory>

#include "jaxbind/runtime.h"
#include "pjrt/pjrt_ffi.h"

// Declares `variable`, the zeroed arguments of a PJRT function.
#define PJRT_ARGS(function, variable) \
  function##_Args variable{};         \
  variable.struct_size = function##_Args_STRUCT_SIZE

namespace jaxbind::runtime {

class Plugin {
 public:
  // Loads each plugin once, and never unloads it: XLA's threads outlive its clients.
  static const Plugin& get(const char* path);

  // Throws a Failure whose message is `prefix`, then the error's. Null is no error.
  void check(PJRT_Error* error, jaxbind_status status, const char* prefix) const;

  struct Destroy {
    const Plugin* plugin = nullptr;
    void operator()(PJRT_Error* error) const;
    void operator()(PJRT_Event* event) const;
    void operator()(PJRT_Buffer* buffer) const;
    void operator()(PJRT_Executable* executable) const;
    void operator()(PJRT_LoadedExecutable* executable) const;
    void operator()(PJRT_ExecuteContext* context) const;
  };
  template <typename T>
  using Owned = std::unique_ptr<T, Destroy>;
  template <typename T>
  Owned<T> own(T* object) const {
    return Owned<T>(object, Destroy{this});
  }

  const PJRT_Api* const api;
  const FfiExtension* const ffi;
  PJRT_Client* client = nullptr;
  PJRT_Device* device = nullptr;

 private:
  explicit Plugin(const PJRT_Api* plugin_api);
  void register_dispatch() const;
  void create_client();
};

}  // namespace jaxbind::runtime
