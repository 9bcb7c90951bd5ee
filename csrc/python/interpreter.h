// Entering Python from XLA's threads, and staying out of it once it shuts down.
#pragma once

#include <Python.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace jaxbind {

// Holds the GIL, and keeps the interpreter from exiting. Throws if it has begun to.
class InPython {
 public:
  InPython();
  ~InPython();
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;

 private:
  PyGILState_STATE state_;
};

// Whether this thread holds the GIL. PyGILState_Check() says yes once a subinterpreter has existed.
bool holds_gil();

// Native code may take the GIL by itself and set an exception, as SciPy's ufunc loops do. It is
// lost on a thread that has no Python state, and otherwise waits for the next Python code to run.
// Neither function needs the GIL.
void keep_thread_state();
void throw_pending_error();

// Lets a long loop that holds the GIL give up when the interpreter wants to exit.
void throw_if_exiting();

// Refuses new entries and waits for those under way. Called at exit, with the GIL.
// False if a signal handler raised meanwhile.
bool close_interpreter();

// Whether a thread was in Python, or tried to enter it, while the interpreter began to exit.
bool exit_met_a_call();

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
// A reference for code that holds the GIL.
using Ref = std::unique_ptr<PyObject, Decref>;

// Drops a reference from any thread. XLA may hold its own locks, so no Python code runs here.
void release_later(PyObject* object);
// Drops the references that the function above has queued. Needs the GIL.
void release_pending();

struct ReleaseLater {
  void operator()(PyObject* object) const { release_later(object); }
};
// A reference that an executable may own.
using SharedRef = std::unique_ptr<PyObject, ReleaseLater>;

inline SharedRef share(PyObject* borrowed) { return SharedRef(Py_NewRef(borrowed)); }

// Clears the current Python exception, and returns its type, message and traceback.
std::string take_error();
// A Python string, or null, as XLA can carry it.
std::string text_of(PyObject* object);

// Takes ownership of a C API result; throws the Python exception if there is none.
inline Ref checked(PyObject* result) {
  if (!result) throw std::runtime_error("raised " + take_error());
  return Ref(result);
}

}  // namespace jaxbind
