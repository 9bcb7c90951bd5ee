#include "python/python_embedder.h"

#include <pybind11/pybind11.h>

#include <cstdio>

#include "core/embedder.h"
#include "core/kernel.h"
#include "python/interpreter.h"

namespace jaxbind {
namespace {

namespace py = pybind11;

PyObject* kernel_finder = nullptr;

class PythonEmbedder final : public Embedder {
 public:
  std::shared_ptr<Kernel> find_kernel(std::string_view key) override {
    const InPython in_python;
    release_pending();
    const Ref text = checked(PyUnicode_FromStringAndSize(key.data(), Py_ssize_t(key.size())));
    const Ref found(PyObject_CallOneArg(kernel_finder, text.get()));
    if (!found) throw std::runtime_error("jaxbind could not load a kernel: " + take_error());
    const py::handle result(found.get());
    if (py::isinstance<py::str>(result)) throw std::runtime_error(result.cast<std::string>());
    return result.cast<std::shared_ptr<Kernel>>();
  }

  void warn(const std::string& message) override {
    try {
      const InPython in_python;
      if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) != 0) PyErr_WriteUnraisable(nullptr);
    } catch (const std::exception&) {
      std::fprintf(stderr, "%s\n", message.c_str());
    }
  }

  void block(const std::function<void()>& wait) override {
    PyThreadState* state = Py_IsInitialized() && holds_gil() ? PyEval_SaveThread() : nullptr;
    wait();
    if (state) PyEval_RestoreThread(state);
  }

  void throw_pending_error() override { jaxbind::throw_pending_error(); }
};

}  // namespace

void set_kernel_finder(PyObject* find) { kernel_finder = Py_NewRef(find); }

Embedder& embedder() {
  static Embedder* const instance = new PythonEmbedder;
  return *instance;
}

}  // namespace jaxbind
