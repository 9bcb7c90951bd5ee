// Decides which large arguments a function gets as views, for one combination of shapes and dtypes.
//
// Only a copy is safe, because compiled code such as LAPACK ignores NumPy's read-only flag. But a
// look-up in a large table would spend nearly all its time on that copy. So an argument becomes a
// view while the function has never changed or kept it, and is too quick to have gone through it.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <string>
#include <vector>

#include "core/rows/rows.h"
#include "python/host_function/arrays.h"

namespace jaxbind {

// Rows on several threads may use it at once. An update that is lost then only delays a decision.
class LargeArguments {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  // The arguments of more than `small_bytes` are large.
  LargeArguments(const Plan& plan, size_t small_bytes);

  bool empty() const { return arguments_.empty(); }
  // Sets the entry of each argument that should now be a view.
  void choose_views(std::vector<bool>& is_view) const;
  // Whether these arrays have the views that choose_views would choose.
  bool agrees_with(const Arrays& arrays) const;
  bool has_view_in(const Arrays& arrays) const;
  bool has_copy_in(const Arrays& arrays) const;

  // Learns from a run that took `running`. It took `copying` to fill the arrays for it.
  void record_success(const Arrays& arrays, Rows& rows, Seconds copying, Seconds running);
  // A run that failed may have written too, but its time says nothing about the function's work.
  void record_failure(const Arrays& arrays, Rows& rows);

  // Libraries refuse a read-only array with all kinds of errors. So any failure on views may be
  // such a refusal, unless it is like one that a run on copies has repeated.
  bool may_be_refusal(const std::string& failure) const;
  // Learns from running on `copies` after `failure` on the views `was_view`. `second_failure` is
  // that of the run on copies, or empty.
  void record_rerun(const std::vector<bool>& was_view, const Arrays& copies, Rows& rows,
                    const std::string& failure, const std::string& second_failure);

 private:
  struct Argument {
    Argument(size_t position, size_t bytes);
    bool gets_view() const;
    bool is_quick(Seconds running) const;
    void record_pass(Seconds taken);
    void record_run(Seconds running);

    const size_t index;
    std::atomic<bool> is_always_copied{false};  // the function has changed it, or kept it
    std::atomic<double> pass_seconds;           // the quickest copy or comparison of it so far
    std::atomic<double> credit{0};              // positive while the function counts as quick
  };

  std::deque<Argument> arguments_;
  std::atomic<size_t> repeated_failure_{0};  // a hash of the latest failure that copies did not cure
};

}  // namespace jaxbind
