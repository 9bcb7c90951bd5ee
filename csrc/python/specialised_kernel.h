// A kernel that has one C function for each combination of dtypes and ranks, made on demand.
#pragma once

#include <Python.h>

#include <memory>

#include "core/native_kernel.h"

namespace jaxbind {

// `specialise` gets the address of the first jaxbind_call of each combination. It returns the
// address of a function, which it must keep alive. No later call takes the GIL.
std::shared_ptr<Kernel> specialised_kernel(KernelTraits traits, NativeSignature signature,
                                           PyObject* specialise);

}  // namespace jaxbind
