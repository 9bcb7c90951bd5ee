#include "python/host_function/arrays.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/threads/own_threads.h"

namespace jaxbind {
namespace {

static_assert(sizeof(npy_intp) == sizeof(int64_t));

std::map<int32_t, PyObject*>& dtypes = *new std::map<int32_t, PyObject*>;

PyArrayObject_fields* fields(const Ref& array) {
  return reinterpret_cast<PyArrayObject_fields*>(array.get());
}

// XLA gives null for an empty buffer, which would tell NumPy to allocate.
char* address(const jaxbind_array& array) {
  alignas(64) static char nothing[64];
  return array.data ? static_cast<char*>(array.data) : nothing;
}

// Owns its memory if `data` is null.
Ref new_array(const jaxbind_array& like, void* data) {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(Py_NewRef(dtypes.at(like.dtype)));
  return checked(PyArray_NewFromDescr(&PyArray_Type, dtype, like.ndim,
                                      reinterpret_cast<const npy_intp*>(like.shape), nullptr, data,
                                      data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

void copy_bytes(void* to, const void* from, size_t bytes) {
  if (bytes) copy_on_all_cores(to, from, bytes);
}

Ref new_copy(const jaxbind_array& of, size_t bytes) {
  Ref copy = new_array(of, nullptr);
  copy_bytes(fields(copy)->data, of.data, bytes);
  return copy;
}

// Null if the function has resized the array.
const void* data_of_size(const Ref& object, size_t bytes) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.get());
  return static_cast<size_t>(PyArray_NBYTES(array)) == bytes ? PyArray_DATA(array) : nullptr;
}

bool is_c_ordered(const PyArrayObject_fields& array, const std::vector<int64_t>& shape) {
  return static_cast<size_t>(array.nd) == shape.size() &&
         std::equal(shape.begin(), shape.end(), array.dimensions) &&
         array.flags & NPY_ARRAY_C_CONTIGUOUS;
}

}  // namespace

void define_dtype(int32_t code, PyObject* dtype) { dtypes[code] = Py_NewRef(dtype); }

Arrays::Arrays(Rows& rows, const std::vector<bool>& is_view, bool copies_are_writable)
    : args_(checked(PyList_New(0))), out_(checked(PyList_New(0))) {
  for (size_t i = 0; i < rows.plan.arrays.size(); ++i) {
    const jaxbind_array& row = rows.arrays()[i];
    const size_t bytes = rows.plan.arrays[i].row_bytes;
    const bool is_argument = i < rows.plan.n_args;
    Ref array = is_view[i] ? new_array(row, address(row)) : new_copy(row, bytes);
    PyArrayObject_fields* made = fields(array);
    // NumPy refuses to make an array writeable again if its base is not a writeable buffer.
    if (is_view[i]) made->base = Py_NewRef(Py_None);
    if (is_argument && (is_view[i] || !copies_are_writable)) made->flags &= ~NPY_ARRAY_WRITEABLE;
    if (PyList_Append(is_argument ? args() : out(), array.get()) != 0) checked(nullptr);
    arrays_.push_back({std::move(array), made->flags, made->descr, is_view[i]});
    if (is_argument && is_view[i] && bytes) {
      sampled_views_.push_back({i, Sample(bytes)});
      sampled_views_.back().sample.take(row.data);
    }
  }
}

void Arrays::point_at(Rows& rows) {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    char*& data = fields(arrays_[i].array)->data;
    if (arrays_[i].is_view) {
      data = address(rows.arrays()[i]);
    } else {
      copy_bytes(data, rows.arrays()[i].data, rows.plan.arrays[i].row_bytes);
    }
  }
  for (SampledView& view : sampled_views_) view.sample.take(rows.arrays()[view.index].data);
}

bool Arrays::untouched(const Plan& plan) const {
  const size_t n_args = plan.n_args;
  if (Py_REFCNT(args()) != 1 || static_cast<size_t>(PyList_GET_SIZE(args())) != n_args) return false;
  if (Py_REFCNT(out()) != 1 || static_cast<size_t>(PyList_GET_SIZE(out())) != arrays_.size() - n_args)
    return false;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Entry& entry = arrays_[i];
    const PyArrayObject_fields& array = *fields(entry.array);
    PyObject* listed = i < n_args ? PyList_GET_ITEM(args(), i) : PyList_GET_ITEM(out(), i - n_args);
    if (listed != entry.array.get() || Py_REFCNT(listed) != 2 || array.weakreflist ||
        array.flags != entry.flags || array.descr != entry.dtype ||
        !is_c_ordered(array, plan.arrays[i].row_shape))
      return false;
  }
  return true;
}

void Arrays::copy_outputs_to(Rows& rows) const {
  for (size_t i = rows.plan.n_args; i < arrays_.size(); ++i) {
    const auto* array = reinterpret_cast<PyArrayObject*>(arrays_[i].array.get());
    const size_t bytes = rows.plan.arrays[i].row_bytes;
    if (static_cast<size_t>(PyArray_NBYTES(const_cast<PyArrayObject*>(array))) != bytes)
      throw std::runtime_error("resized an output array");
    copy_bytes(rows.arrays()[i].data, PyArray_DATA(array), bytes);
  }
}

bool Arrays::copy_differs(size_t i, Rows& rows) const {
  const size_t bytes = rows.plan.arrays[i].row_bytes;
  const void* copy = data_of_size(arrays_[i].array, bytes);
  return !copy || (bytes && std::memcmp(copy, rows.arrays()[i].data, bytes) != 0);
}

bool Arrays::sample_of_copy_differs(size_t i, Rows& rows) const {
  const size_t bytes = rows.plan.arrays[i].row_bytes;
  const void* copy = data_of_size(arrays_[i].array, bytes);
  Sample original(bytes);
  original.take(address(rows.arrays()[i]));
  return !copy || !original.matches(copy);
}

std::optional<size_t> Arrays::changed_view(Rows& rows) const {
  for (const SampledView& view : sampled_views_)
    if (!view.sample.matches(rows.arrays()[view.index].data)) return view.index;
  return std::nullopt;
}

bool Arrays::kept(bool only_views) {
  args_.reset();
  out_.reset();
  return std::any_of(arrays_.begin(), arrays_.end(), [&](const Entry& entry) {
    return (entry.is_view || !only_views) && Py_REFCNT(entry.array.get()) > 1;
  });
}

void Arrays::detach(Rows& rows) {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (!arrays_[i].is_view || Py_REFCNT(arrays_[i].array.get()) == 1) continue;
    Ref copy = new_copy(rows.arrays()[i], rows.plan.arrays[i].row_bytes);
    PyArrayObject_fields* view = fields(arrays_[i].array);
    view->data = fields(copy)->data;
    Py_SETREF(view->base, copy.release());
  }
}

void Arrays::release_without_gil() {
  for (Ref* list : {&args_, &out_}) release_later(list->release());
  for (Entry& entry : arrays_) release_later(entry.array.release());
}

}  // namespace jaxbind
