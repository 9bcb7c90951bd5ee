// A kernel that calls a TVM-FFI function through its C ABI.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/native_kernel.h"

namespace jaxbind {

// The function gets the arguments, the outputs, then the kwargs in `kwarg_order`. `runtime` is
// dlopen's handle of libtvm_ffi, and `owner` keeps `function` alive.
std::shared_ptr<Kernel> tvm_kernel(KernelTraits traits, NativeSignature signature, void* runtime,
                                   void* function, std::shared_ptr<void> owner,
                                   std::vector<std::string> kwarg_order);

}  // namespace jaxbind
