#include "python/interpreter.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

namespace jaxbind {
namespace {

std::atomic<bool> exiting{false};
std::atomic<bool> met_a_call{false};
std::atomic<int> entered{0};

struct Pending {
  std::mutex mutex;
  std::vector<PyObject*> objects;
  std::atomic<bool> scheduled{false};
};
// Never destroyed: XLA frees executables after static destructors have run.
Pending& pending = *new Pending;

}  // namespace

std::string text_of(PyObject* object) {
  const Ref bytes(object ? PyUnicode_AsEncodedString(object, "utf-8", "backslashreplace") : nullptr);
  if (!bytes) {
    PyErr_Clear();
    return "(not printable)";
  }
  std::string text;
  // XLA takes messages as C strings.
  for (char c : std::string_view(PyBytes_AS_STRING(bytes.get()), PyBytes_GET_SIZE(bytes.get())))
    text += c ? std::string(1, c) : "\\x00";
  return text;
}

InPython::InPython() {
  ++entered;
  if (exiting) {
    met_a_call = true;
    --entered;
    throw_if_exiting();
  }
  // On a thread that Python did not start, its thread state would be made and destroyed in every
  // call, at several times the call's cost. One extra PyGILState_Ensure keeps the state for the
  // life of the thread.
  if (!PyGILState_GetThisThreadState()) {
    PyGILState_Ensure();
    PyEval_SaveThread();
  }
  state_ = PyGILState_Ensure();
}

InPython::~InPython() {
  PyGILState_Release(state_);
  --entered;
}

bool holds_gil() {
#if PY_VERSION_HEX >= 0x030D0000
  const PyThreadState* current = PyThreadState_GetUnchecked();
#else
  const PyThreadState* current = _PyThreadState_UncheckedGet();  // in 3.11, any thread's
#endif
  return current && current == PyGILState_GetThisThreadState();
}

void keep_thread_state() {
  if (exiting || PyGILState_GetThisThreadState()) return;
  ++entered;
  if (!exiting) PyThreadState_New(PyInterpreterState_Main());
  --entered;
}

void throw_pending_error() {
  const PyThreadState* state = exiting ? nullptr : PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030C0000
  if (!state || !state->current_exception) return;
#else
  if (!state || !state->curexc_type) return;
#endif
  const InPython in_python;
  // A loop goes on after an error. Python wraps that error in a SystemError at each later warning.
  while (PyErr_ExceptionMatches(PyExc_SystemError)) {
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    PyErr_NormalizeException(&type, &value, &trace);
    const Ref cause(PyException_GetCause(value));
    PyErr_Restore(type, value, trace);
    if (!cause) break;
    PyErr_Clear();
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(cause.get())), cause.get());
  }
  checked(nullptr);
}

void throw_if_exiting() {
  if (exiting.load(std::memory_order_relaxed))
    throw std::runtime_error("cannot run, since the Python interpreter is exiting");
}

bool close_interpreter() {
  {
    const std::lock_guard<std::mutex> guard(pending.mutex);
    exiting = true;
  }
  while (entered > 0) {
    met_a_call = true;
    Py_BEGIN_ALLOW_THREADS
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    Py_END_ALLOW_THREADS
    if (PyErr_CheckSignals() != 0) return false;
  }
  return true;
}

bool exit_met_a_call() { return met_a_call; }

void release_later(PyObject* object) {
  {
    const std::lock_guard<std::mutex> guard(pending.mutex);
    if (exiting) return;
    pending.objects.push_back(object);
    if (pending.scheduled.exchange(true)) return;
    ++entered;
  }
  // Outside our lock: this may wait for Python's collector, which waits for every running thread.
  const auto release = [](void*) {
    release_pending();
    return 0;
  };
  if (Py_AddPendingCall(release, nullptr) != 0) pending.scheduled = false;
  --entered;
}

void release_pending() {
  std::vector<PyObject*> objects;
  {
    const std::lock_guard<std::mutex> guard(pending.mutex);
    objects.swap(pending.objects);
    pending.scheduled = false;
  }
  for (PyObject* object : objects) Py_DECREF(object);
}

std::string take_error() {
  PyObject *type, *value, *trace;
  PyErr_Fetch(&type, &value, &trace);
  if (!type) return "an unknown error";
  PyErr_NormalizeException(&type, &value, &trace);
  const Ref owned_type(type), owned_value(value), owned_trace(trace);
  std::string text = reinterpret_cast<PyTypeObject*>(type)->tp_name;
  text += ": " + text_of(Ref(PyObject_Str(value)).get());
  if (!trace) return text;

  const Ref module(PyImport_ImportModule("traceback"));
  const Ref lines(
      module ? PyObject_CallMethod(module.get(), "format_exception", "OOO", type, value, trace)
             : nullptr);
  const Ref nothing(lines ? PyUnicode_FromString("") : nullptr);
  return text + "\n" + text_of(Ref(nothing ? PyUnicode_Join(nothing.get(), lines.get()) : nullptr).get());
}

}  // namespace jaxbind
