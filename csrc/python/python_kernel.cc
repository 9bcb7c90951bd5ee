#include "python/python_kernel.h"

#include <cstring>

#include "core/markers.h"

namespace jaxbind {
namespace {

constexpr size_t kMaxTrialBytes = size_t{256} << 20;

constexpr char kKeptMessage[] =
    "kept one of its arrays, or a view of one, after the call. That memory is XLA's, and what was "
    "kept must not be used. Keep a copy instead: x.copy(). Later calls get copies.";

size_t row_bytes(const Plan& plan) {
  size_t bytes = 0;
  for (const ArrayPlan& array : plan.arrays) bytes += array.row_bytes;
  return bytes;
}

// False, with nothing done, unless the result is exactly what the output holds.
bool copy_result(PyObject* result, PyObject* output) {
  auto* to = reinterpret_cast<PyArrayObject*>(output);
  if (PyArray_NDIM(to) == 0 && Py_TYPE(result) == PyArray_DESCR(to)->typeobj &&
      PyArray_ISNUMBER(to)) {
    PyArray_ScalarAsCtype(result, PyArray_DATA(to));
    return true;
  }
  auto* from = reinterpret_cast<PyArrayObject*>(result);
  if (!PyArray_CheckExact(result) || PyArray_DESCR(from) != PyArray_DESCR(to) ||
      !PyArray_IS_C_CONTIGUOUS(from) || !PyArray_SAMESHAPE(from, to))
    return false;
  std::memcpy(PyArray_DATA(to), PyArray_DATA(from), PyArray_NBYTES(to));
  return true;
}

void collect_garbage() {
  // PyGC_Collect would do nothing while the collector is disabled.
  checked(PyObject_CallMethod(checked(PyImport_ImportModule("gc")).get(), "collect", nullptr));
}

}  // namespace

PythonKernel::PythonKernel(KernelTraits kernel_traits, Convention convention, PyObject* function,
                           PyObject* extra)
    : Kernel(std::move(kernel_traits)), convention_(convention), function_(share(function)),
      extra_(share(extra)) {}

PythonKernel::~PythonKernel() {
  for (auto& entry : signatures_)
    if (entry.second.idle_views) entry.second.idle_views->release_without_gil();
}

void PythonKernel::run(Rows& rows) {
  const InPython in_python;
  Signature& signature = signature_of(rows.plan);
  // Taken, not shared: the function may release the GIL, or call its own op.
  std::unique_ptr<Arrays> views = std::move(signature.idle_views);
  for (; !rows.done(); rows.advance()) {
    throw_if_exiting();
    compute_checked(*this, rows, [&] {
      // Only a reference count shows that a function keeps arrays, so the first call is a trial.
      if (keeps_arrays_ || (!signature.tried && row_bytes(rows.plan) <= kMaxTrialBytes)) {
        compute_on_copies(rows);
      } else {
        compute_on_views(rows, views);
      }
      signature.tried = true;
    });
  }
  signature.idle_views = std::move(views);
}

PythonKernel::Signature& PythonKernel::signature_of(const Plan& plan) {
  if (!plan.kernel_cache) {
    std::vector<int64_t> key{static_cast<int64_t>(plan.n_args)};
    for (const ArrayPlan& array : plan.arrays) {
      key.push_back(-array.dtype);
      key.insert(key.end(), array.row_shape.begin(), array.row_shape.end());
    }
    plan.kernel_cache = &signatures_[key];
  }
  return *static_cast<Signature*>(plan.kernel_cache);
}

void PythonKernel::compute_on_copies(Rows& rows) {
  Arrays copies(rows, Arrays::Kind::kCopies);
  const std::string error = call(copies, rows.plan);
  if (copies.kept()) keeps_arrays_ = true;
  if (!error.empty()) throw std::runtime_error(error);
  copies.copy_outputs_to(rows);
}

void PythonKernel::compute_on_views(Rows& rows, std::unique_ptr<Arrays>& views) {
  if (views) {
    views->point_at(rows);
  } else {
    views = std::make_unique<Arrays>(rows, Arrays::Kind::kViews);
  }
  std::string error = call(*views, rows.plan);
  if (!views->untouched(rows.plan)) {
    const std::unique_ptr<Arrays> used = std::move(views);
    if (used->kept()) {
      keeps_arrays_ = true;
      collect_garbage();
    }
    if (used->kept()) {
      used->detach(rows);
      error += error.empty() ? kKeptMessage : std::string("\nIt also ") + kKeptMessage;
    }
  }
  if (!error.empty()) throw std::runtime_error(error);
}

// Returns the error, if any, so that the caller looks for kept arrays once the traceback is gone.
std::string PythonKernel::call(const Arrays& arrays, const Plan& plan) {
  // The spare first slot lets a bound method put its `self` there.
  SmallArray<PyObject*> stack(plan.n_args + 4);
  PyObject** args = stack.data() + 1;
  size_t count = 0;
  PyObject* keywords = nullptr;
  if (convention_ == Convention::kBuffers) {
    for (PyObject* arg : {arrays.out(), arrays.args(), extra_.get()}) args[count++] = arg;
  } else {
    for (; count < plan.n_args; ++count) args[count] = arrays[count];
    if (convention_ == Convention::kInPlace) {
      static PyObject* const out_keyword = Py_BuildValue("(N)", PyUnicode_InternFromString("out"));
      keywords = out_keyword;
      args[count] = arrays[count];
    }
  }
  Ref result(
      PyObject_Vectorcall(function_.get(), args, count | PY_VECTORCALL_ARGUMENTS_OFFSET, keywords));
  if (result && convention_ == Convention::kReturns &&
      !copy_result(result.get(), arrays[plan.n_args]))
    result.reset(PyObject_CallFunctionObjArgs(extra_.get(), result.get(), arrays.out(), nullptr));
  return result ? std::string() : "raised " + take_error();
}

}  // namespace jaxbind
