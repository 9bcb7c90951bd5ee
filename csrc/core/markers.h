// Finds an output that a kernel left unwritten, by markers in its first and last bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#include "core/kernel.h"
#include "core/rows/rows.h"
#include "core/zero_seeds.h"

namespace jaxbind {
namespace markers {

// Both markers are a quiet NaN in the usual float types, so `out += x` does not change them either.
// They differ in every byte, so a true result cannot equal both.
constexpr uint64_t kFirst = 0x7FFD7FFD7FFD7FFD, kSecond = 0xFFFAFFFAFFFAFFFA;

inline void set(char* data, size_t bytes, uint64_t marker) {
  if (bytes < sizeof marker) {
    std::memcpy(data, &marker, bytes);
  } else {
    std::memcpy(data + ((bytes - sizeof marker) & ~size_t{1}), &marker, sizeof marker);
    std::memcpy(data, &marker, sizeof marker);
  }
}

inline bool stand(const char* data, size_t bytes, uint64_t marker) {
  if (bytes < sizeof marker) return std::memcmp(data, &marker, bytes) == 0;
  return std::memcmp(data, &marker, sizeof marker) == 0 &&
         std::memcmp(data + ((bytes - sizeof marker) & ~size_t{1}), &marker, sizeof marker) == 0;
}

// `i` counts the arguments too.
inline bool is_checked(const Kernel& kernel, const Plan& plan, size_t i) {
  return plan.arrays[i].row_bytes > 0 && kernel.needs(i - plan.n_args);
}

template <typename Visit>
void for_each_checked(const Kernel& kernel, Rows& rows, Visit visit) {
  const Plan& plan = rows.plan;
  for (size_t i = plan.n_args; i < rows.n_arrays; ++i)
    if (is_checked(kernel, plan, i))
      visit(i - plan.n_args, static_cast<char*>(rows.arrays()[i].data), rows.bytes(i));
}

[[noreturn]] inline void accuse(const Kernel& kernel, size_t output) {
  std::string remedy = kernel.traits.unwritten_remedy;
  for (size_t at; (at = remedy.find("{}")) != std::string::npos;)
    remedy.replace(at, 2, std::to_string(output));
  throw std::runtime_error("did not write output " + std::to_string(output) + ". " + remedy);
}

// A true result may happen to equal the marker. A second run with the other marker rules that out.
template <typename Compute>
[[gnu::cold, gnu::noinline]] void retry(const Kernel& kernel, Rows& rows, Compute& compute) {
  std::vector<bool> suspect(rows.n_arrays);
  for_each_checked(kernel, rows, [&](size_t output, char* data, size_t bytes) {
    suspect[output] = stand(data, bytes, kFirst);
    set(data, bytes, kSecond);
  });
  compute();
  for_each_checked(kernel, rows, [&](size_t output, char* data, size_t bytes) {
    if (suspect[output] && stand(data, bytes, kSecond)) accuse(kernel, output);
  });
}

}  // namespace markers

// Runs `compute` on the current row unless its seeds are zero, and throws if it leaves a needed
// output unwritten.
template <typename Compute>
void compute_checked(const Kernel& kernel, Rows& rows, Compute compute) {
  using namespace markers;
  if (skip_if_seeds_are_zero(kernel, rows.plan, rows.arrays(), rows.width())) return;
  if (kernel.traits.unwritten_remedy.empty()) return compute();
  for_each_checked(kernel, rows, [](size_t, char* data, size_t bytes) { set(data, bytes, kFirst); });
  compute();
  bool suspect = false;
  for_each_checked(kernel, rows,
                   [&](size_t, char* data, size_t bytes) { suspect |= stand(data, bytes, kFirst); });
  if (suspect) retry(kernel, rows, compute);
}

}  // namespace jaxbind
