// The binary layout of PJRT's FFI extension, whose header the plugin does not ship.
#pragma once

#include "pjrt_c_api.h"
#include "xla/ffi/api/c_api.h"

namespace jaxbind::runtime {

struct FfiExtension {
  struct TypeFunctions {
    void (*destroy)(void*);
    void* unused[2];
  };
  struct RegisterType {
    size_t size = sizeof(RegisterType);
    void* extensions = nullptr;
    const char* name;
    size_t name_size;
    int64_t id;
    TypeFunctions* functions;
  };
  struct AddUserData {
    size_t size = sizeof(AddUserData);
    void* extensions = nullptr;
    PJRT_ExecuteContext* context;
    int64_t type_id;
    void* data;
    void (*destroy)(void*) = nullptr;  // read by older versions of the extension
  };
  struct RegisterHandler {
    size_t size = sizeof(RegisterHandler);
    const char* target;
    size_t target_size;
    XLA_FFI_Handler* handler;
    const char* platform;
    size_t platform_size;
    uint32_t traits = 0;
  };

  PJRT_Extension_Base base;
  PJRT_Error* (*register_type)(RegisterType*);
  PJRT_Error* (*add_user_data)(AddUserData*);
  PJRT_Error* (*register_handler)(RegisterHandler*);
};

}  // namespace jaxbind::runtime
