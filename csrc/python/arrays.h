// The NumPy arrays that a Python kernel gets: views onto XLA's buffers, or copies of them.
// All of it needs the GIL.
#pragma once

#include <vector>

#include "core/rows.h"
#include "python/interpreter.h"
#include "python/numpy_api.h"

namespace jaxbind {

// Tells the extension the NumPy dtype of a code in jaxbind/kernel.h.
void define_dtype(int32_t code, PyObject* dtype);

class Arrays {
 public:
  enum class Kind { kViews, kCopies };

  // Copies start with the contents of the current row's arguments, and the outputs' markers.
  // Among views, the arguments of up to `copied_bytes` are copies all the same.
  Arrays(Rows& rows, Kind kind, size_t copied_bytes);

  PyObject* args() const { return args_.get(); }  // lists
  PyObject* out() const { return out_.get(); }
  PyObject* operator[](size_t i) const { return arrays_[i].array.get(); }

  // Views are made once and moved from row to row, which is much cheaper than making new ones.
  // Copies of arguments are filled again.
  void point_at(Rows& rows);
  // Whether the function neither changed nor kept any of these objects, so that they can be reused.
  bool untouched(const Plan& plan) const;
  void copy_outputs_to(Rows& rows) const;
  // For copies: whether the function wrote into an argument.
  bool changed_an_argument(Rows& rows) const;

  // Whether anything else still refers to an array, or to a view. Gives up the lists.
  bool kept(bool only_views);
  // Moves kept views onto memory of their own. Views of those views are out of reach.
  void detach(Rows& rows);

  // The one member that may run without the GIL, and after it the destructor.
  void release_without_gil();

 private:
  struct Entry {
    Ref array;
    int flags;
    PyArray_Descr* dtype;
    bool is_view;
  };
  std::vector<Entry> arrays_;
  Ref args_, out_;
};

}  // namespace jaxbind
