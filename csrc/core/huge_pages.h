// XLA's buffers get small pages, and the first write to each is a fault. NumPy asks for huge pages
// for its own large arrays, so without this a kernel would be slower here than outside JAX.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace jaxbind {

inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = uintptr_t{2} << 20;
  if (bytes < 2 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (start + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);  // only advice: it may fail
#endif
}

}  // namespace jaxbind
