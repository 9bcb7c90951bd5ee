// A kernel that has one C function for each combination of dtypes and ranks, made on demand.
#pragma once

#include <Python.h>

#include <memory>

#include "core/native_kernel.h"

namespace jaxbind {

// `specialiser(address)` gets the first jaxbind_call of each combination. It returns the address of
// a function that it keeps alive, or fails the call and returns 0. Later calls take the GIL only
// if the function fails: `specialiser.explain(address)` then gives the call its message.
std::shared_ptr<Kernel> specialised_kernel(KernelTraits traits, NativeSignature signature,
                                           PyObject* specialiser);

}  // namespace jaxbind
