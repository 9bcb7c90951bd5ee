// A native kernel that Python must approve of, for each combination of shapes.
#pragma once

#include <Python.h>

#include <memory>

#include "core/native_kernel.h"

namespace jaxbind {

// `verifier(address)` gets a jaxbind_call before `function` does. It returns True to be asked no
// more about these shapes, False to be asked again, or a message that ends the whole call.
std::shared_ptr<Kernel> verified_kernel(KernelTraits traits, NativeSignature signature,
                                        CallKernel::Function function, PyObject* verifier);

}  // namespace jaxbind
