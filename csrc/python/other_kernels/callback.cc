#include "python/other_kernels/callback.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/rows/rows.h"

namespace jaxbind {
namespace {

namespace py = pybind11;

struct Failure {
  std::string message;
  bool ends_call;  // as Ctrl-C does, even if other rows may go on after a failure
};

int64_t integer_in(const jaxbind_array& array) {
  switch (array.dtype) {
    case JAXBIND_BOOL:
    case JAXBIND_U8: return *static_cast<const uint8_t*>(array.data);
    case JAXBIND_I8: return *static_cast<const int8_t*>(array.data);
    case JAXBIND_U16: return *static_cast<const uint16_t*>(array.data);
    case JAXBIND_I16: return *static_cast<const int16_t*>(array.data);
    case JAXBIND_U32: return *static_cast<const uint32_t*>(array.data);
    case JAXBIND_I32: return *static_cast<const int32_t*>(array.data);
    default: return *static_cast<const int64_t*>(array.data);
  }
}

}  // namespace

Callback::Callback(std::string subject, void* c_function, CallbackRoute route, PyObject* build)
    : subject_(std::move(subject)), route_(std::move(route)), build_(share(build)) {
  function = c_function;
  // No exception may pass through the routine's frames, which may be C or Fortran.
  run = [](CallbackEntry* entry, const jaxbind_array* arrays, const jaxbind_array* extras,
           void** failure) {
    auto* self = static_cast<Callback*>(entry);
    try {
      self->compute(arrays, extras);
      return 0;
    } catch (const std::exception& error) {
      const bool ends_call = !dynamic_cast<const RowFailure*>(&error);
      *failure = new Failure{self->subject_ + " " + error.what(), ends_call};
      return 1;
    }
  };
  report = [](jaxbind_call* call, void* pointer) {
    const std::unique_ptr<Failure> failure(static_cast<Failure*>(pointer));
    if (!call) return;
    if (failure->ends_call) throw WholeMessage("failed: " + failure->message);
    jaxbind_fail(call, failure->message.c_str());
  };
}

void Callback::compute(const jaxbind_array* arrays, const jaxbind_array* extras) {
  // The key lists the keywords' values, then each array's dtype, rank and shape.
  thread_local std::vector<int64_t> kept_for_its_memory;
  std::vector<int64_t>& key = kept_for_its_memory;
  key.clear();
  for (const size_t i : route_.keywords) key.push_back(integer_in(arrays[i]));
  SmallArray<void*> buffers(route_.args.size() + route_.out.size());
  size_t count = 0;
  for (const auto* group : {&route_.args, &route_.out}) {
    for (const size_t i : *group) {
      const size_t own = route_.n_parameters;
      const jaxbind_array& array = i < own ? arrays[i] : extras[i - own];
      buffers[count++] = array.data;
      key.push_back(array.dtype);
      key.push_back(array.ndim);
      for (int32_t dim = 0; dim < array.ndim; ++dim) key.push_back(array.shape[dim]);
    }
  }
  const Built* found = latest_;
  if (!found || found->key != key) latest_ = found = &built_for(std::vector<int64_t>(key));
  const HeldLocks held(found->kernel->traits.locks, subject_);
  Rows rows(found->plan, buffers.data(), 0, 1, nullptr, {});
  found->kernel->run(rows);
}

const Callback::Built& Callback::built_for(const std::vector<int64_t>& key) {
  {
    const std::lock_guard<std::mutex> guard(mutex_);
    if (const auto found = built_.find(key); found != built_.end()) return *found->second;
  }
  auto next = key.begin() + static_cast<std::ptrdiff_t>(route_.keywords.size());
  const std::vector<int64_t> keywords(key.begin(), next);
  std::vector<BufferType> buffers;
  std::vector<std::pair<int32_t, std::vector<int64_t>>> types;
  for (; next != key.end(); next += 2 + next[1]) {
    buffers.push_back({static_cast<int32_t>(next[0]), {next + 2, next + 2 + next[1]}});
    types.emplace_back(buffers.back().dtype, buffers.back().dims);
  }
  const InPython in_python;
  const py::tuple arguments = py::make_tuple(types, keywords);
  const Ref made = checked(PyObject_CallObject(build_.get(), arguments.ptr()));
  auto [kernel, layout] =
      py::handle(made.get()).cast<std::pair<std::shared_ptr<Kernel>, std::vector<int64_t>>>();
  std::unique_ptr<Built> built(new Built{key, Plan(layout, buffers, route_.args.size()), kernel});
  const std::lock_guard<std::mutex> guard(mutex_);
  return *built_.try_emplace(key, std::move(built)).first->second;
}

}  // namespace jaxbind
