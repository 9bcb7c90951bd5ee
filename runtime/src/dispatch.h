// Takes XLA's custom calls to a program's kernels. PJRT registers only handlers without state, so
// each run carries its program's KernelTable, and keys of different bundles never meet.
#pragma once

#include <deque>
#include <memory>
#include <shared_mutex>
#include <vector>

#include "core/handler.h"

namespace jaxbind::runtime {

// Names KernelTable among the user data of a run. XLA counts its own types up from 1.
constexpr int64_t kKernelTableType = 0x6a617862696e64;  // "jaxbind"

class KernelTable {
 public:
  explicit KernelTable(const std::vector<std::shared_ptr<Kernel>>& kernels);

  CallSite& site(const XLA_FFI_CallFrame& frame);

 private:
  // One kernel may be called with several layouts and shapes.
  struct Site {
    Site(std::shared_ptr<Kernel> kernel, const XLA_FFI_CallFrame& frame, const XLA_FFI_Array& layout);
    bool serves(const XLA_FFI_CallFrame& frame, const XLA_FFI_Array& layout) const;

    std::vector<int64_t> signature;
    CallSite call_site;
  };
  struct Entry {
    std::shared_ptr<Kernel> kernel;
    std::shared_mutex mutex;
    std::deque<Site> sites;
  };

  std::vector<Entry> entries_;
};

XLA_FFI_Error* dispatch(XLA_FFI_CallFrame* frame);

}  // namespace jaxbind::runtime
