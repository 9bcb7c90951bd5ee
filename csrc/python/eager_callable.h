// The base class of ops. It passes an eager call straight on to the op's jitted function, since a
// `__call__` written in Python would add a tenth to the time of a small call.
#pragma once

#include <Python.h>

namespace jaxbind {

// Returns a new reference to the class, or null with an exception set. jaxbind/_extension.pyi says
// what a subclass must define. Call it only once.
PyObject* make_eager_callable_type();

// A call is eager if `find(())` returns `trace`. This must be set before the first call.
void set_eager_trace(PyObject* find, PyObject* trace);

}  // namespace jaxbind
