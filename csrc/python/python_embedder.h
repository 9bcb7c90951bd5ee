// The engine's embedder inside Python.
#pragma once

#include <Python.h>

namespace jaxbind {

// `find(key: str)` returns a Kernel, or a string that says why there is none.
void set_kernel_finder(PyObject* find);

}  // namespace jaxbind
