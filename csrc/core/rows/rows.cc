#include "core/rows/rows.h"

#include <algorithm>

#include "core/rows/dtypes.h"

namespace jaxbind {

void Rows::make_scratch() {
  for (size_t i = plan.n_args; i < n_arrays; ++i)
    if (const ArrayPlan& array = plan.arrays[i]; array.summed)
      arrays_[i].data = scratch_.emplace_back(array.row_bytes / sizeof(double) + 1).data();
}

int64_t Rows::run_length() const { return std::min(left_, plan.extents.back() - inner_index_); }

int64_t Rows::widen_to_run() {
  in_runs = true;
  width_ = takes_single_rows ? 1 : run_length();
  for (size_t i = 0; i < n_arrays; ++i) {
    arrays_[i].ndim = 1;
    arrays_[i].shape = &width_;
  }
  return width_;
}

void Rows::add_to_sums() {
  for (size_t i = plan.n_args; i < n_arrays; ++i) {
    const ArrayPlan& array = plan.arrays[i];
    if (array.sum_size == 0) continue;
    const size_t count = jaxbind_size(&arrays_[i]) * real_components(array.dtype);
    accumulate(array.dtype, arrays_[i].data, sums_ + array.sum_offset + offsets_[i], count);
  }
}

void Rows::move(int64_t count) {
  row_ += count;
  inner_index_ += count;
  if (inner_index_ == plan.extents.back()) return seek();
  for (size_t i = 0; i < n_arrays; ++i) {
    offsets_[i] += count * plan.arrays[i].strides.back();
    if (!plan.arrays[i].summed) arrays_[i].data = static_cast<char*>(buffers_[i]) + offsets_[i];
  }
}

void Rows::seek() {
  inner_index_ = row_ % plan.extents.back();
  for (size_t i = 0; i < n_arrays; ++i) {
    offsets_[i] = 0;
    int64_t rest = row_;
    for (size_t loop = plan.extents.size(); loop-- > 0; rest /= plan.extents[loop])
      offsets_[i] += rest % plan.extents[loop] * plan.arrays[i].strides[loop];
    if (!plan.arrays[i].summed) arrays_[i].data = static_cast<char*>(buffers_[i]) + offsets_[i];
  }
}

}  // namespace jaxbind
