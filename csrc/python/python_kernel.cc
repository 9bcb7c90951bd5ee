#include "python/python_kernel.h"

#include <algorithm>
#include <cstring>

#include "core/markers.h"
#include "core/own_threads.h"

namespace jaxbind {
namespace {

constexpr size_t kMaxTrialBytes = size_t{256} << 20;

// Without a GIL, an object belongs to the thread that made it, and a reference that another thread
// drops is counted late. Views that went from thread to thread would look as if they were kept.
#ifdef Py_GIL_DISABLED
constexpr bool kViewsOutliveCalls = false;
#else
constexpr bool kViewsOutliveCalls = true;
#endif

constexpr char kKeptMessage[] =
    "kept one of its arrays, or a view of one, after the call. That memory is XLA's, and what was "
    "kept must not be used. Keep a copy instead: x.copy(). Later calls get copies.";

bool needs_trial(const Plan& plan, size_t copied_bytes) {
  size_t bytes = 0;
  for (const ArrayPlan& array : plan.arrays) bytes += array.row_bytes;
  return bytes <= kMaxTrialBytes && copied_bytes < kMaxTrialBytes;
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
  copy_on_all_cores(PyArray_DATA(to), PyArray_DATA(from), PyArray_NBYTES(to));
  return true;
}

Ref tuple_of(const Arrays& arrays, size_t begin, size_t end) {
  Ref tuple = checked(PyTuple_New(static_cast<Py_ssize_t>(end - begin)));
  for (size_t i = begin; i < end; ++i) PyTuple_SET_ITEM(tuple.get(), i - begin, Py_NewRef(arrays[i]));
  return tuple;
}

// Takes the current Python exception. _base/errors.py marks those that are no failure of the row.
std::exception_ptr take_failure() {
  PyObject *type, *value, *trace;
  PyErr_Fetch(&type, &value, &trace);
  PyErr_NormalizeException(&type, &value, &trace);
  if (value && PyObject_HasAttrString(value, "_is_whole_message")) {
    const Ref owned_type(type), owned_value(value), owned_trace(trace);
    return std::make_exception_ptr(WholeMessage(text_of(Ref(PyObject_Str(value)).get())));
  }
  const bool ends_call = !value || PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt) ||
                         PyObject_HasAttrString(value, "_ends_the_call");
  PyErr_Restore(type, value, trace);
  const std::string message = "raised " + take_error();
  return ends_call ? std::make_exception_ptr(std::runtime_error(message))
                   : std::make_exception_ptr(RowFailure(message));
}

[[noreturn]] void throw_about_kept_view(const std::exception_ptr& earlier) {
  try {
    if (earlier) std::rethrow_exception(earlier);
  } catch (const std::exception& failure) {
    throw std::runtime_error(failure.what() + std::string("\nIt also ") + kKeptMessage);
  }
  throw std::runtime_error(kKeptMessage);
}

PyObject* keywords_of(Convention convention) {
  if (convention != Convention::kInPlace) return nullptr;
  return checked(Py_BuildValue("(N)", PyUnicode_InternFromString("out"))).release();
}

void collect_garbage() {
  // PyGC_Collect would do nothing while the collector is disabled.
  checked(PyObject_CallMethod(checked(PyImport_ImportModule("gc")).get(), "collect", nullptr));
}

}  // namespace

bool copy_exact_results(PyObject* results, PyObject* outputs) {
  const Ref from = checked(PySequence_Tuple(results)), to = checked(PySequence_Tuple(outputs));
  for (Py_ssize_t i = 0; i < std::min(PyTuple_GET_SIZE(from.get()), PyTuple_GET_SIZE(to.get())); ++i) {
    PyObject* output = PyTuple_GET_ITEM(to.get(), i);
    if (!PyArray_CheckExact(output) || !PyArray_ISCARRAY(reinterpret_cast<PyArrayObject*>(output)) ||
        !copy_result(PyTuple_GET_ITEM(from.get(), i), output))
      return false;
  }
  return true;
}

PythonKernel::PythonKernel(KernelTraits kernel_traits, PythonOptions options, PyObject* function,
                           PyObject* extra)
    : Kernel(std::move(kernel_traits)), options_(options),
      watch_(StallWatch::start(traits.stall_warning)), function_(share(function)),
      extra_(share(extra)), keywords_(keywords_of(options.convention)) {}

PythonKernel::~PythonKernel() {
  for (auto& entry : caches_)
    if (entry.second.idle_views) entry.second.idle_views->release_without_gil();
}

void PythonKernel::run(Rows& rows) {
  const InPython in_python;
  ViewCache& cache = cache_of(rows.plan);
  // Taken, not shared: the function may release the GIL, or call its own op.
  std::unique_ptr<Arrays> views = kViewsOutliveCalls ? std::move(cache.idle_views) : nullptr;
  for (; !rows.done(); rows.advance()) {
    throw_if_exiting();
    const StallWatch::Row under_way(watch_.get());
    compute_checked(*this, rows, [&] {
      // Only a trial shows that a function keeps arrays or writes into them: the first call.
      const bool is_tried = cache.tried;
      if (needs_copies_ || (!is_tried && needs_trial(rows.plan, options_.copied_bytes))) {
        compute_on_copies(rows);
      } else {
        compute_on_views(rows, views);
      }
      if (!is_tried) cache.tried = true;
    });
  }
  if (kViewsOutliveCalls) cache.idle_views = std::move(views);
}

PythonKernel::ViewCache& PythonKernel::cache_of(const Plan& plan) {
  if (!plan.kernel_cache) {
    std::vector<int64_t> key{static_cast<int64_t>(plan.n_args)};
    for (const ArrayPlan& array : plan.arrays) {
      key.push_back(-array.dtype);
      key.insert(key.end(), array.row_shape.begin(), array.row_shape.end());
    }
    const std::lock_guard<std::mutex> guard(adding_cache_);
    plan.kernel_cache = &caches_[key];
  }
  return *static_cast<ViewCache*>(plan.kernel_cache.load());
}

void PythonKernel::compute_on_copies(Rows& rows) {
  Arrays copies(rows, Arrays::Kind::kCopies, 0);
  const std::exception_ptr error = call(copies, rows.plan);
  if (needs_copies_ || copies.kept(false) || copies.changed_an_argument(rows)) needs_copies_ = true;
  if (error) std::rethrow_exception(error);
  copies.copy_outputs_to(rows);
}

void PythonKernel::compute_on_views(Rows& rows, std::unique_ptr<Arrays>& views) {
  if (views) {
    views->point_at(rows);
  } else {
    views = std::make_unique<Arrays>(rows, Arrays::Kind::kViews, options_.copied_bytes);
  }
  const std::exception_ptr error = call(*views, rows.plan);
  if (!views->untouched(rows.plan)) {
    const std::unique_ptr<Arrays> used = std::move(views);
    if (used->kept(true)) {
      needs_copies_ = true;
      collect_garbage();
    }
    if (used->kept(true)) {
      used->detach(rows);
      throw_about_kept_view(error);
    }
  }
  if (error) std::rethrow_exception(error);
}

// Returns the error, if any, so that the caller looks for kept arrays once the traceback is gone.
std::exception_ptr PythonKernel::call(const Arrays& arrays, const Plan& plan) {
  Ref result = call_function(arrays, plan.n_args);
  if (result && options_.convention >= Convention::kReturns &&
      !copy_results(result.get(), arrays, plan))
    result.reset(PyObject_CallFunctionObjArgs(extra_.get(), result.get(), arrays.out(), nullptr));
  return result ? nullptr : take_failure();
}

Ref PythonKernel::call_function(const Arrays& arrays, size_t n_args) {
  // The spare first slot lets a bound method put its `self` there.
  SmallArray<PyObject*> stack(n_args + 4);
  PyObject** args = stack.data() + 1;
  size_t count = 0;
  Ref primals, tangents;
  if (options_.convention == Convention::kBuffers) {
    for (PyObject* arg : {arrays.out(), arrays.args(), extra_.get()}) args[count++] = arg;
  } else if (options_.convention >= Convention::kJvp) {
    const size_t result = options_.n_primals;
    primals = tuple_of(arrays, 0, result);
    if (options_.convention == Convention::kJvp) tangents = tuple_of(arrays, result + 1, n_args);
    PyObject* seeds = tangents ? tangents.get() : arrays[result + 1];
    for (PyObject* arg : {primals.get(), arrays[result], seeds}) args[count++] = arg;
  } else {
    for (; count < n_args; ++count) args[count] = arrays[count];
    if (keywords_) args[count] = arrays[count];
  }
  return Ref(PyObject_Vectorcall(function_.get(), args, count | PY_VECTORCALL_ARGUMENTS_OFFSET,
                                 keywords_.get()));
}

// False unless each result is exactly what its output holds.
bool PythonKernel::copy_results(PyObject* result, const Arrays& arrays, const Plan& plan) {
  if (options_.convention != Convention::kVjp) return copy_result(result, arrays[plan.n_args]);
  const size_t count = plan.arrays.size() - plan.n_args;
  if (!PyTuple_CheckExact(result) || static_cast<size_t>(PyTuple_GET_SIZE(result)) != count)
    return false;
  for (size_t i = 0; i < count; ++i)
    if (needs(i) && !copy_result(PyTuple_GET_ITEM(result, i), arrays[plan.n_args + i])) return false;
  return true;
}

}  // namespace jaxbind
