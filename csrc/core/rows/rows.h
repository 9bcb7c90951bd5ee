// A cursor over some rows of a call, which sums the outputs that lack a batch axis as it goes.
#pragma once

#include <cstdint>
#include <vector>

#include "core/counters.h"
#include "core/rows/plan.h"
#include "core/rows/small_array.h"
#include "jaxbind/kernel.h"

namespace jaxbind {

// Where a call's buffers live.
struct Placement {
  void* stream = nullptr;
  int32_t device = -1;
};

class Rows {
 public:
  // Rows [begin, end). `sums` has plan.sum_size doubles, which the rows are added to.
  Rows(const Plan& call_plan, void* const* buffers, int64_t begin, int64_t end, double* sums,
       const Placement& where)
      : plan(call_plan), n_arrays(plan.arrays.size()), placement(where), buffers_(buffers),
        sums_(plan.sum_size ? sums : nullptr), row_(begin), left_(end - begin), arrays_(n_arrays),
        offsets_(n_arrays) {
    size_t i = 0;
    for (const ArrayPlan& array : plan.arrays) {
      const auto ndim = static_cast<int32_t>(array.row_shape.size());
      arrays_[i] = {buffers[i], array.row_shape.data(), nullptr, array.dtype, ndim, 0, 1};
      offsets_[i++] = 0;
    }
    if (!plan.plain_outputs) make_scratch();
    if (begin > 0 && left_ > 0) seek();
  }

  const Plan& plan;
  const size_t n_arrays;
  const Placement placement;
  bool in_runs = false;  // the kernel takes many rows at a time
  bool takes_single_rows = false;  // a run has failed, and widen_to_run() must find the cause
  Counters* counters = nullptr;    // null unless a monitor is open

  // The current row of each array, arguments first.
  jaxbind_array* arrays() { return arrays_.data(); }
  int64_t index() const { return row_; }
  int64_t width() const { return width_; }
  int64_t left() const { return left_; }
  bool done() const { return left_ == 0; }
  // How many rows, from this one on, lie at the innermost loop's strides.
  int64_t run_length() const;
  // If each row is one element, and the rows are adjacent in memory, this presents several rows as
  // 1-D arrays of the given length.
  int64_t widen_to_run();
  // The size of what arrays()[i] shows.
  size_t bytes(size_t i) const { return plan.arrays[i].row_bytes * static_cast<size_t>(width_); }
  // Moves past a row that has been computed. If no output is summed, it can move past up to
  // run_length() rows at once.
  void advance(int64_t count = 1) {
    if (sums_) add_to_sums();
    if (counters) counters->finished += count;
    left_ -= count;
    if (left_ > 0) move(count);
  }

 private:
  void make_scratch();
  void add_to_sums();
  void move(int64_t count);
  void seek();

  void* const* buffers_;
  double* sums_;
  int64_t row_, left_, inner_index_ = 0, width_ = 1;
  SmallArray<jaxbind_array> arrays_;
  SmallArray<int64_t> offsets_;
  std::vector<std::vector<double>> scratch_;  // one row of each summed output
};

}  // namespace jaxbind
