#include "core/rows/plan.h"

#include <algorithm>
#include <stdexcept>

#include "core/rows/dtypes.h"

namespace jaxbind {
namespace {

constexpr int64_t kLayoutVersion = 1;
constexpr int64_t kLacking = -1;

void require(bool condition) {
  if (!condition) throw std::invalid_argument("the call's layout does not fit its buffers");
}

size_t product(const std::vector<int64_t>& sizes) {
  size_t count = 1;
  for (int64_t size : sizes) count *= static_cast<size_t>(size);
  return count;
}

}  // namespace

Plan::Plan(const std::vector<int64_t>& layout, const std::vector<BufferType>& buffers,
           size_t n_arguments)
    : n_args(n_arguments) {
  size_t position = 0;
  const auto read = [&] {
    require(position < layout.size());
    return layout[position++];
  };
  if (read() != kLayoutVersion)
    throw std::invalid_argument("this program was made by a newer jaxbind: upgrade jaxbind");
  const auto n_loops = static_cast<size_t>(read());
  require(n_loops < layout.size());
  extents.assign(n_loops, kLacking);

  for (const BufferType& buffer : buffers) {
    const bool is_output = arrays.size() >= n_args;
    ArrayPlan& array = arrays.emplace_back();
    array.dtype = static_cast<int32_t>(read());
    std::vector<int64_t> shape;
    std::vector<bool> lacks;
    for (int64_t rank = read(); rank > 0; --rank) {
      const int64_t dim = read();
      require(dim >= kLacking && dim < static_cast<int64_t>(buffer.dims.size()));
      shape.push_back(dim == kLacking ? 1 : buffer.dims[dim]);
      lacks.push_back(dim == kLacking);
    }
    require(shape.size() >= n_loops);
    array.row_shape.assign(shape.begin() + n_loops, shape.end());
    array.row_bytes = product(array.row_shape) * item_size(array.dtype);
    array.summed = is_output && std::count(lacks.begin(), lacks.begin() + n_loops, true) > 0;
    require(buffer.dtype == (array.summed ? sum_dtype(array.dtype) : array.dtype));
    array.used_bytes = product(shape) * item_size(buffer.dtype);
    array.buffer_bytes = product(buffer.dims) * item_size(buffer.dtype);
    require(array.used_bytes <= array.buffer_bytes);

    size_t stride = array.row_bytes;
    if (array.summed) stride = product(array.row_shape) * real_components(array.dtype);
    array.strides.resize(n_loops);
    for (size_t loop = n_loops; loop-- > 0;) {
      if (lacks[loop]) continue;
      require(extents[loop] == kLacking || extents[loop] == shape[loop]);
      extents[loop] = shape[loop];
      array.strides[loop] = static_cast<int64_t>(stride);
      stride *= static_cast<size_t>(shape[loop]);
    }
    array.sum_offset = sum_size;
    array.sum_size = array.summed ? stride : 0;
    sum_size += array.sum_size;
    if (is_output && (array.summed || array.used_bytes < array.buffer_bytes)) plain_outputs = false;
  }
  require(position == layout.size() && std::count(extents.begin(), extents.end(), kLacking) == 0);
  rows = static_cast<int64_t>(product(extents));
  batch_shape = extents;
  merge_loops();
}

// Two nested loops are merged if every array has a constant stride across both. A ufunc then gets
// more elements in each call.
void Plan::merge_loops() {
  if (extents.empty()) {
    extents.push_back(1);
    for (ArrayPlan& array : arrays) array.strides.push_back(0);
  }
  for (size_t inner = extents.size() - 1; inner > 0; --inner) {
    const auto continues = [&](const ArrayPlan& array) {
      return array.strides[inner - 1] == array.strides[inner] * extents[inner];
    };
    if (!std::all_of(arrays.begin(), arrays.end(), continues)) continue;
    extents[inner] *= extents[inner - 1];
    extents.erase(extents.begin() + (inner - 1));
    for (ArrayPlan& array : arrays) array.strides.erase(array.strides.begin() + (inner - 1));
  }
}

}  // namespace jaxbind
