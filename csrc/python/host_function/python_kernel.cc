#include "python/host_function/python_kernel.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/markers.h"
#include "core/threads/own_threads.h"
#include "python/host_function/failure.h"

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

std::string changed_message(const KernelTraits& traits, size_t operand) {
  const bool is_named = operand < traits.operand_names.size();
  return "wrote into " +
         (is_named ? traits.operand_names[operand] : "its operand " + std::to_string(operand)) +
         ", which it got as a read-only view of the caller's array. Compiled code such as LAPACK "
         "ignores that flag. The caller's array has changed, so compute it again. Give such code "
         "x.copy(). Later calls get copies.";
}

bool is_small_enough_for_trial(const Plan& plan) {
  size_t bytes = 0;
  for (const ArrayPlan& array : plan.arrays) bytes += array.row_bytes;
  return bytes <= kMaxTrialBytes;
}

// Copies the result if it has exactly the output's type and shape. Otherwise it returns false.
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
  for (auto& entry : signatures_)
    if (entry.second.idle_arrays) entry.second.idle_arrays->release_without_gil();
}

void PythonKernel::run(Rows& rows) {
  const InPython in_python;
  Signature& signature = signature_of(rows.plan);
  LargeArguments& large = signature.large;
  const bool has_large = !large.empty();
  // This call takes the idle arrays for itself, since another call can start while the function
  // runs: it may release the GIL, or call its own op.
  std::unique_ptr<Arrays> arrays = kViewsOutliveCalls ? std::move(signature.idle_arrays) : nullptr;
  auto time = has_large ? LargeArguments::Clock::now() : LargeArguments::Clock::time_point();
  for (; !rows.done(); rows.advance()) {
    throw_if_exiting();
    const StallWatch::Row under_way(watch_.get());
    compute_checked(*this, rows, [&] {
      // A function that gets views of everything is tried on copies first. Only that shows safely
      // whether it keeps arrays or writes into them.
      const bool is_trial = !owns_arguments() && !signature.tried;
      if (needs_copies_ || (is_trial && is_small_enough_for_trial(rows.plan))) {
        compute_on_copies(rows);
      } else if (has_large) {
        compute_with_large_arguments(rows, large, arrays, time);
      } else {
        compute_as_usual(rows, arrays);
      }
      if (is_trial) signature.tried = true;
    });
  }
  // An op that is not running must not hold on to the memory of a large copy.
  if (has_large && arrays && large.has_copy_in(*arrays)) arrays.reset();
  if (kViewsOutliveCalls) signature.idle_arrays = std::move(arrays);
}

PythonKernel::Signature& PythonKernel::signature_of(const Plan& plan) {
  if (!plan.kernel_cache) {
    std::vector<int64_t> key{static_cast<int64_t>(plan.n_args)};
    for (const ArrayPlan& array : plan.arrays) {
      key.push_back(-array.dtype);
      key.insert(key.end(), array.row_shape.begin(), array.row_shape.end());
    }
    const size_t small_bytes = owns_arguments() ? options_.copied_bytes : SIZE_MAX;
    const std::lock_guard<std::mutex> guard(adding_signature_);
    plan.kernel_cache = &signatures_.try_emplace(key, plan, small_bytes).first->second;
  }
  return *static_cast<Signature*>(plan.kernel_cache.load());
}

// The outputs, and the arguments too unless the function owns them.
std::vector<bool> PythonKernel::usual_views(const Plan& plan) const {
  std::vector<bool> is_view(plan.arrays.size(), true);
  std::fill_n(is_view.begin(), plan.n_args, !owns_arguments());
  return is_view;
}

void PythonKernel::compute_on_copies(Rows& rows) {
  Arrays copies(rows, std::vector<bool>(rows.n_arrays, false), owns_arguments());
  const std::exception_ptr error = call(copies, rows.plan);
  if (copies.kept(false)) needs_copies_ = true;
  for (size_t i = 0; i < rows.plan.n_args && !needs_copies_; ++i)
    if (copies.copy_differs(i, rows)) needs_copies_ = true;
  if (error) std::rethrow_exception(error);
  copies.copy_outputs_to(rows);
}

void PythonKernel::compute_as_usual(Rows& rows, std::unique_ptr<Arrays>& arrays) {
  if (arrays) {
    arrays->point_at(rows);
  } else {
    arrays = std::make_unique<Arrays>(rows, usual_views(rows.plan), owns_arguments());
  }
  const std::exception_ptr error = call(*arrays, rows.plan);
  check_views(rows, arrays, error);
  if (error) std::rethrow_exception(error);
}

// `time` is when the previous row ended, and becomes the end of this one. So a look-up reads the
// clock only once, which takes a tenth of its time.
void PythonKernel::compute_with_large_arguments(Rows& rows, LargeArguments& large,
                                                std::unique_ptr<Arrays>& arrays,
                                                LargeArguments::Clock::time_point& time) {
  using Clock = LargeArguments::Clock;
  if (arrays && !large.agrees_with(*arrays)) {
    arrays.reset();
    time = Clock::now();
  }
  const Clock::time_point before = time;
  if (arrays) {
    arrays->point_at(rows);
  } else {
    std::vector<bool> is_view = usual_views(rows.plan);
    large.choose_views(is_view);
    arrays = std::make_unique<Arrays>(rows, is_view, true);
  }
  const Clock::time_point start = large.has_copy_in(*arrays) ? Clock::now() : before;
  std::exception_ptr error = call(*arrays, rows.plan);
  if (error) {
    large.record_failure(*arrays, rows);
    error = rerun_if_refused(rows, large, arrays, error);
  } else {
    time = Clock::now();
    large.record_success(*arrays, rows, start - before, time - start);
  }
  check_views(rows, arrays, error);
  // Comparing, freeing or running again must not count as the next row's time.
  if (error || start != before || !arrays) time = Clock::now();
  if (error) std::rethrow_exception(error);
}

// Runs the row again on copies if `error` may be the refusal of a read-only view. Returns the error
// that stands, if any.
std::exception_ptr PythonKernel::rerun_if_refused(Rows& rows, LargeArguments& large,
                                                  std::unique_ptr<Arrays>& arrays,
                                                  std::exception_ptr error) {
  const std::string failure = row_failure_message(error);
  if (!large.has_view_in(*arrays) || !large.may_be_refusal(failure)) return error;
  std::vector<bool> was_view(rows.plan.n_args);
  for (size_t i = 0; i < was_view.size(); ++i) was_view[i] = arrays->is_view(i);
  check_views(rows, arrays, error);
  arrays = std::make_unique<Arrays>(rows, usual_views(rows.plan), true);
  error = call(*arrays, rows.plan);
  large.record_rerun(was_view, *arrays, rows, failure, row_failure_message(error));
  return error;
}

// Throws if the function has kept a view, or written into one. Drops arrays that cannot be reused.
void PythonKernel::check_views(Rows& rows, std::unique_ptr<Arrays>& arrays,
                               const std::exception_ptr& error) {
  const std::optional<size_t> changed = arrays->changed_view(rows);
  bool is_kept = false;
  if (!arrays->untouched(rows.plan)) {
    const std::unique_ptr<Arrays> used = std::move(arrays);
    if (used->kept(true)) {
      needs_copies_ = true;
      collect_garbage();
      is_kept = used->kept(true);
      used->detach(rows);
    }
  }
  if (changed) {
    needs_copies_ = true;
    throw_after(error, changed_message(traits, *changed));
  }
  if (is_kept) throw_after(error, kKeptMessage);
}

// Returns the error, if any, so that the caller looks for kept arrays once the traceback is gone.
std::exception_ptr PythonKernel::call(const Arrays& arrays, const Plan& plan) {
  Ref result = call_function(arrays, plan.n_args);
  if (result && options_.convention >= Convention::kReturns &&
      !copy_results(result.get(), arrays, plan))
    result.reset(PyObject_CallFunctionObjArgs(extra_.get(), result.get(), arrays.out(), nullptr));
  return result ? nullptr : take_failure(plan);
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

// Returns false unless each result has exactly the type and shape of its output.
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
