#include "python/host_function/failure.h"

#include <algorithm>

#include "core/kernel.h"
#include "jaxbind/kernel.h"
#include "python/interpreter.h"

namespace jaxbind {
namespace {

constexpr char kSeedRemedy[] =
    "\nAn integer argument arrives as an array of shape (). If it is a seed, use int(seed). Or pass "
    "jax.random.key(seed), which jaxbind.bind turns into a numpy.random.Generator.";

bool is_integer_scalar(const ArrayPlan& array) {
  return array.row_shape.empty() && array.dtype >= JAXBIND_I8 && array.dtype <= JAXBIND_U64;
}

// NumPy, SciPy and `random` each refuse an array as a seed in their own words. All name the seed.
bool may_be_about_a_seed(const std::string& message, const Plan& plan) {
  const auto has = [&](const char* word) { return message.find(word) != std::string::npos; };
  return (has("SeedSequence") || has("seed types") || has("used to seed")) &&
         std::any_of(plan.arrays.begin(), plan.arrays.begin() + plan.n_args, is_integer_scalar);
}

}  // namespace

std::exception_ptr take_failure(const Plan& plan) {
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
  std::string message = "raised " + take_error();
  if (may_be_about_a_seed(message, plan)) message += kSeedRemedy;
  return ends_call ? std::make_exception_ptr(std::runtime_error(message))
                   : std::make_exception_ptr(RowFailure(message));
}

std::string row_failure_message(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const RowFailure& failure) {
    return failure.what();
  } catch (const std::exception&) {
    return "";
  }
  return "";
}

void throw_after(const std::exception_ptr& earlier, const std::string& message) {
  try {
    if (earlier) std::rethrow_exception(earlier);
  } catch (const std::exception& failure) {
    throw std::runtime_error(failure.what() + ("\nIt also " + message));
  }
  throw std::runtime_error(message);
}

}  // namespace jaxbind
