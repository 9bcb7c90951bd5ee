// How one call site's buffers divide into rows. Worked out once, at the site's first call.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace jaxbind {

struct BufferType {
  int32_t dtype;
  std::vector<int64_t> dims;
};

struct ArrayPlan {
  int32_t dtype;
  std::vector<int64_t> row_shape;  // what the kernel sees
  size_t row_bytes;
  // From one row to the next, for each loop. Counted in doubles of the sum if `summed`, else bytes.
  std::vector<int64_t> strides;
  bool summed;          // an output that lacks a loop's axis receives the sum over it
  size_t sum_offset;    // its place among the doubles of all sums
  size_t sum_size;      // and their number
  size_t used_bytes;    // the part of the buffer that holds the array
  size_t buffer_bytes;  // more in a partitioned program, which pads arrays that lack a batch axis
};

struct Plan {
  // `layout` is the custom call's attribute of that name, and `buffers` lists arguments first:
  //   version, number of loops, then for each array: dtype, rank, one entry for each axis.
  // An entry is the buffer dimension with that axis's size, or -1 for an axis of size 1 that the
  // buffer lacks. An array's first axes are looped over. Throws if the two do not fit together.
  Plan(const std::vector<int64_t>& layout, const std::vector<BufferType>& buffers, size_t n_args);

  size_t n_args;
  std::vector<ArrayPlan> arrays;
  std::vector<int64_t> extents;  // of the loops, outermost first; there is at least one
  std::vector<int64_t> batch_shape;  // the same before they were merged, for messages
  int64_t rows = 1;
  size_t sum_size = 0;
  bool plain_outputs = true;  // none is summed or padded
  // A worker runs each row of a batch as a call of its own. This names that row in messages.
  std::string outer_row_line;

  mutable std::atomic<double> seconds_per_row{-1};  // as last measured
  mutable std::atomic<int64_t> calls{0};            // these two are for Python's rows
  mutable std::atomic<bool> gains_from_threads{true};
  mutable std::atomic<void*> kernel_cache{nullptr};  // the kernel's own

 private:
  void merge_loops();
};

}  // namespace jaxbind
