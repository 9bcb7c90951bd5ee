// A native kernel that Python must approve of, for each combination of shapes.
#pragma once

#include <Python.h>

#include <memory>

#include "core/native_kernel.h"

namespace jaxbind {

// `verifier(address)` gets a jaxbind_call before `function` does. It returns True to be asked no
// more about these shapes, False to be asked again, or a message that ends the whole call.
// If `function` fails with this status, what the verifier has set up for it may be out of date. The
// verifier is then asked again, and the row is tried once more.
constexpr int kVerifyAgain = 2;

std::shared_ptr<Kernel> verified_kernel(KernelTraits traits, NativeSignature signature,
                                        CallKernel::Function function, PyObject* verifier);

}  // namespace jaxbind
