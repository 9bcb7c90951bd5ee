#include "python/eager_callable.h"

#include "python/interpreter.h"

namespace jaxbind {
namespace {

PyObject *find_top_trace, *eager_trace, *no_arrays, *jitted_name, *call_name, *recover_name;

PyObject* recover(PyObject* op, PyObject* args) {
  PyObject *type, *value, *trace;
  PyErr_Fetch(&type, &value, &trace);
  PyErr_NormalizeException(&type, &value, &trace);
  const Ref owned_type(type), owned_value(value), owned_trace(trace);
  if (trace) PyException_SetTraceback(value, trace);
  return PyObject_CallMethodObjArgs(op, recover_name, value, args, nullptr);
}

PyObject* call(PyObject* op, PyObject* args, PyObject* kwargs) {
  if (!kwargs || PyDict_GET_SIZE(kwargs) == 0) {
    const Ref jitted(PyObject_GetAttr(op, jitted_name));
    const Ref trace(jitted ? PyObject_CallOneArg(find_top_trace, no_arrays) : nullptr);
    if (!trace) return nullptr;
    if (jitted.get() != Py_None && trace.get() == eager_trace) {
      PyObject* result = PyObject_Call(jitted.get(), args, nullptr);
      return result ? result : recover(op, args);
    }
  }
  const Ref method(PyObject_GetAttr(op, call_name));
  return method ? PyObject_Call(method.get(), args, kwargs) : nullptr;
}

}  // namespace

void set_eager_trace(PyObject* find, PyObject* trace) {
  find_top_trace = Py_NewRef(find);
  eager_trace = Py_NewRef(trace);
}

PyObject* make_eager_callable_type() {
  no_arrays = PyTuple_New(0);
  jitted_name = PyUnicode_InternFromString("_jitted");
  call_name = PyUnicode_InternFromString("_call");
  recover_name = PyUnicode_InternFromString("_recover");
  if (PyErr_Occurred()) return nullptr;
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call)}, {0, nullptr}};
  static PyType_Spec spec{"jaxbind._extension.EagerCallable", sizeof(PyObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  return PyType_FromSpec(&spec);
}

}  // namespace jaxbind
