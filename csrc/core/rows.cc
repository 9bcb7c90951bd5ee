#include "core/rows.h"

#include <algorithm>

#include "core/dtypes.h"

namespace jaxbind {

Rows::Rows(const Plan& call_plan, void* const* buffers, int64_t begin, int64_t end, double* sums,
           Placement where)
    : plan(call_plan), placement(where), buffers_(buffers), sums_(plan.sum_size ? sums : nullptr),
      row_(begin), left_(end - begin), arrays_(plan.arrays.size()), offsets_(plan.arrays.size()) {
  for (size_t i = 0; i < plan.arrays.size(); ++i) {
    const ArrayPlan& array = plan.arrays[i];
    const auto ndim = static_cast<int32_t>(array.row_shape.size());
    arrays_[i] = {buffers[i], array.row_shape.data(), nullptr, array.dtype, ndim, 0, 1};
    offsets_[i] = 0;
    if (array.summed)
      arrays_[i].data = scratch_.emplace_back(array.row_bytes / sizeof(double) + 1).data();
  }
  if (begin > 0 && left_ > 0) seek();
}

int64_t Rows::run_length() const { return std::min(left_, plan.extents.back() - inner_index_); }

int64_t Rows::widen_to_run() {
  width_ = run_length();
  for (size_t i = 0; i < plan.arrays.size(); ++i) {
    arrays_[i].ndim = 1;
    arrays_[i].shape = &width_;
  }
  return width_;
}

void Rows::add_to_sums() {
  for (size_t i = plan.n_args; i < plan.arrays.size(); ++i) {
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
  for (size_t i = 0; i < plan.arrays.size(); ++i) {
    offsets_[i] += count * plan.arrays[i].strides.back();
    if (!plan.arrays[i].summed) arrays_[i].data = static_cast<char*>(buffers_[i]) + offsets_[i];
  }
}

void Rows::seek() {
  inner_index_ = row_ % plan.extents.back();
  for (size_t i = 0; i < plan.arrays.size(); ++i) {
    offsets_[i] = 0;
    int64_t rest = row_;
    for (size_t loop = plan.extents.size(); loop-- > 0; rest /= plan.extents[loop])
      offsets_[i] += rest % plan.extents[loop] * plan.arrays[i].strides[loop];
    if (!plan.arrays[i].summed) arrays_[i].data = static_cast<char*>(buffers_[i]) + offsets_[i];
  }
}

}  // namespace jaxbind
