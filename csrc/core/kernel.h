// What runs in a call: a Python function, a C function or a ufunc's inner loop.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/counters.h"
#include "core/threads/lock.h"

namespace jaxbind {

class Rows;

struct KernelTraits {
  std::string label;                         // starts every message, as in "jaxbind op 'f' (vjp)"
  std::vector<std::shared_ptr<Lock>> locks;  // the op's, then the library's
  bool parallel_rows = false;                // rows may run on several threads at once
  std::vector<bool> needed;                  // for each output; empty if all are
  // What to do about an output left unwritten; "{}" stands for its index. Empty: do not look.
  std::string unwritten_remedy;
  bool on_device = false;  // takes GPU buffers, not host memory
  std::vector<size_t> seed_starts;  // the first operand of each group of tangents or cotangents
  std::string stall_warning;        // for Python that is stuck in an idle process; empty for none
  // If set, a RowFailure fills its row with NaN and comes here, and the other rows go on.
  std::function<void(int64_t row, const std::string& message)> on_failure;
  // What messages call the first operands, as in "args[0]['rate']". May be empty.
  std::vector<std::string> operand_names;
  std::shared_ptr<Counters> counters;  // null if other kernels run, and count, its rows
  bool waits_for_program = false;      // so its rows are slow, and do not hold the GIL
};

// The user's code has failed on this row. Other errors are broken contracts, and end the call.
struct RowFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An error that has come back from a row run elsewhere, and tells of that row already.
struct WholeMessage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Tells whether the kernels that share it have begun a call since it was last read. All calls between
// two readings count as one, since an atomic addition would slow a small call by several percent.
class CallCounter {
 public:
  void note_call() { has_new_call_.store(true, std::memory_order_relaxed); }
  uint64_t read() {
    const std::lock_guard<std::mutex> guard(reading_);
    return count_ += has_new_call_.exchange(false);
  }

 private:
  std::atomic<bool> has_new_call_{false};
  std::mutex reading_;
  uint64_t count_ = 0;
};

class Kernel {
 public:
  explicit Kernel(KernelTraits kernel_traits) : traits(std::move(kernel_traits)) {}
  virtual ~Kernel() = default;

  // Computes all the rows that are left. Throws std::exception on failure.
  virtual void run(Rows& rows) = 0;

  // Whether it takes the GIL, so that more threads need not be faster.
  virtual bool is_python() const { return false; }

  void count_call() const {
    if (counter) counter->note_call();
  }

  bool needs(size_t output) const {
    return output >= traits.needed.size() || traits.needed[output];
  }

  const KernelTraits traits;
  std::shared_ptr<CallCounter> counter;  // may be null, and is set before the first call
};

}  // namespace jaxbind
