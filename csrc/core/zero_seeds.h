// Skips a derivative whose seeds are zero. It is linear in each group of seeds, so its result is
// zero. Running it could give NaN instead: an iterative solver divides by the norm of its right-
// hand side, and a row whose result is unused may hold NaN.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/kernel.h"
#include "core/rows/plan.h"
#include "jaxbind/kernel.h"

namespace jaxbind {
namespace zero_seeds {

// The shift drops the sign, since masking a negative number gives -0.0.
template <typename Bits>
bool all_zero(const void* data, size_t bytes, int shift) {
  const auto* first = static_cast<const char*>(data);
  for (size_t at = 0; at < bytes; at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, first + at, sizeof bits);
    if (static_cast<Bits>(bits << shift)) return false;
  }
  return true;
}

inline bool is_zero(const jaxbind_array& array, size_t bytes) {
  switch (array.dtype) {
    case JAXBIND_F64: case JAXBIND_C128: return all_zero<uint64_t>(array.data, bytes, 1);
    case JAXBIND_F32: case JAXBIND_C64: return all_zero<uint32_t>(array.data, bytes, 1);
    case JAXBIND_F16: case JAXBIND_BF16: return all_zero<uint16_t>(array.data, bytes, 1);
    case JAXBIND_F8E8M0FNU: return false;  // it has no zero
    default: return all_zero<uint8_t>(array.data, bytes, 0);
  }
}

}  // namespace zero_seeds

// If one group of the seeds is all zero, this fills the outputs with zeros and returns true.
// `arrays` show `width` rows.
inline bool skip_if_seeds_are_zero(const Kernel& kernel, const Plan& plan,
                                   const jaxbind_array* arrays, int64_t width) {
  const auto bytes = [&](size_t i) { return plan.arrays[i].row_bytes * static_cast<size_t>(width); };
  size_t end = plan.n_args;
  const auto& starts = kernel.traits.seed_starts;
  for (auto start = starts.rbegin(); start != starts.rend(); end = *start++) {
    size_t i = *start;
    while (i < end && zero_seeds::is_zero(arrays[i], bytes(i))) ++i;
    if (i < end || *start >= end) continue;
    for (i = plan.n_args; i < plan.arrays.size(); ++i)
      if (bytes(i)) std::memset(arrays[i].data, 0, bytes(i));
    return true;
  }
  return false;
}

}  // namespace jaxbind
