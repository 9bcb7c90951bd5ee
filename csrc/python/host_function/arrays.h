// The NumPy arrays that a Python kernel gets: views onto XLA's buffers, or copies of them.
// All of it needs the GIL.
#pragma once

#include <optional>
#include <vector>

#include "core/rows/rows.h"
#include "python/host_function/sample.h"
#include "python/interpreter.h"
#include "python/numpy_api.h"

namespace jaxbind {

// Tells the extension the NumPy dtype of a code in jaxbind/kernel.h.
void define_dtype(int32_t code, PyObject* dtype);

class Arrays {
 public:
  // `is_view` has an entry for each argument and each output. Copies start with the contents of
  // the current row's arguments, and the outputs' markers. Views of arguments are always read-only.
  Arrays(Rows& rows, const std::vector<bool>& is_view, bool copies_are_writable);

  PyObject* args() const { return args_.get(); }  // lists
  PyObject* out() const { return out_.get(); }
  PyObject* operator[](size_t i) const { return arrays_[i].array.get(); }
  bool is_view(size_t i) const { return arrays_[i].is_view; }

  // Views are made once and moved from row to row, which is much cheaper than making new ones.
  // Copies of arguments are filled again.
  void point_at(Rows& rows);
  // Whether the function neither changed nor kept any of these objects, so that they can be reused.
  bool untouched(const Plan& plan) const;
  void copy_outputs_to(Rows& rows) const;

  // For an argument that is a copy: whether the function has changed it, or a sample of it.
  bool copy_differs(size_t i, Rows& rows) const;
  bool sample_of_copy_differs(size_t i, Rows& rows) const;
  // The first argument that is a view, and whose sample has changed since the view was set up.
  std::optional<size_t> changed_view(Rows& rows) const;

  // Whether anything but this object and its list refers to that array.
  bool is_kept(size_t i) const { return Py_REFCNT(arrays_[i].array.get()) > 2; }
  // Whether anything else still refers to an array, or to a view. Gives up the lists.
  bool kept(bool only_views);
  // Gives each view that the function has kept a copy of its memory. We cannot do so for views that
  // the function has made of those views.
  void detach(Rows& rows);

  // This is the only method that may run without the GIL. After it, the destructor may too.
  void release_without_gil();

 private:
  struct Entry {
    Ref array;
    int flags;
    PyArray_Descr* dtype;
    bool is_view;
  };
  struct SampledView {
    size_t index;
    Sample sample;
  };
  std::vector<Entry> arrays_;
  std::vector<SampledView> sampled_views_;
  Ref args_, out_;
};

}  // namespace jaxbind
