#include "core/batch_loop.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <vector>

#include "core/float_mode.h"
#include "core/rows/dtypes.h"
#include "core/rows/failed_row.h"
#include "core/threads/own_threads.h"

namespace jaxbind {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kWorthSpreading = 100e-6;  // seconds of work; waking a thread takes tens of µs
constexpr int64_t kBlocksPerThread = 32;    // evens out rows of unequal cost
constexpr int64_t kMaxSummedBlocks = 64;
constexpr int64_t kMaxSummedPythonBlocks = 16;
constexpr size_t kMaxSumBytes = size_t{64} << 20;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Adds up the blocks' sums in order, and clears the padding, which the program sums over.
void finish_outputs(const Plan& plan, void* const* buffers, std::vector<double>& sums) {
  const IeeeMode ieee;
  for (size_t block = plan.sum_size; block < sums.size(); block += plan.sum_size)
    for (size_t i = 0; i < plan.sum_size; ++i) sums[i] += sums[block + i];
  for (size_t i = plan.n_args; i < plan.arrays.size(); ++i) {
    const ArrayPlan& array = plan.arrays[i];
    if (array.sum_size)
      store_sums(array.dtype, &sums[array.sum_offset], buffers[i], array.sum_size);
    const size_t filled = array.summed && !array.sum_size ? 0 : array.used_bytes;
    if (filled < array.buffer_bytes)
      std::memset(static_cast<char*>(buffers[i]) + filled, 0, array.buffer_bytes - filled);
  }
}

void run_to_end(Kernel& kernel, Rows& rows) {
  do {
    try {
      return kernel.run(rows);
    } catch (const std::exception&) {
      handle_failure(kernel, rows);
    }
  } while (!rows.done());
}

// Counts the row that ends its call, and the rows after it, which will never run.
void count_last_failure(const Rows& rows, Counters& counters) {
  const int64_t failed = std::min<int64_t>(1, rows.left());
  ++counters.failures;
  counters.finished += failed;
  counters.dropped += rows.left() - failed;
}

void run_range(Kernel& kernel, const Plan& plan, void* const* buffers, int64_t begin, int64_t end,
               double* sums, const Placement& placement, Counters* counters) {
  const IeeeMode ieee;
  const CountedTime time(counters);
  Rows rows(plan, buffers, begin, end, sums, placement);
  rows.counters = counters;
  try {
    run_to_end(kernel, rows);
  } catch (...) {
    if (counters) count_last_failure(rows, *counters);
    throw;
  }
}

// The rows of one call, cut into blocks that any thread may claim. No thread waits for the others:
// the one that finishes the last block reports the end of the call to XLA.
class Job {
 public:
  Job(Kernel& kernel, const Plan& plan, void* const* buffers, int64_t blocks, Counters* counters)
      : kernel_(kernel), plan_(plan), counters_(counters),
        buffers_(buffers, buffers + plan.arrays.size()), blocks_(blocks), unfinished_(blocks),
        sums_(plan.sum_size * blocks) {}

  std::function<void(const std::string&)> on_end;

  // Returns false if no block was left. The call may then be over and its buffers freed, so the
  // caller may use nothing but this object.
  bool run_next_block() {
    const int64_t block = next_++;
    if (block >= blocks_) return false;
    run_block(block);
    if (--unfinished_ == 0) end();
    return true;
  }

  static void work(void* shared_job) {
    const std::unique_ptr<std::shared_ptr<Job>> job(static_cast<std::shared_ptr<Job>*>(shared_job));
    while ((*job)->run_next_block()) {}
  }

 private:
  void run_block(int64_t block) {
    const int64_t begin = plan_.rows * block / blocks_, end = plan_.rows * (block + 1) / blocks_;
    if (failed_) {
      if (counters_) counters_->dropped += end - begin;
      return;
    }
    const Clock::time_point start = Clock::now();
    try {
      run_range(kernel_, plan_, buffers_.data(), begin, end, sums_.data() + block * plan_.sum_size,
                {}, counters_);
      // Rows may differ in cost, so the estimate is the mean over all blocks so far.
      const std::chrono::duration<double> spent =
          Clock::duration(ticks_ += (Clock::now() - start).count());
      plan_.seconds_per_row.store(spent.count() / static_cast<double>(timed_rows_ += end - begin),
                                  std::memory_order_relaxed);
    } catch (const std::exception& failure) {
      if (!failed_.exchange(true)) error_ = failure.what();
    }
  }

  void end() {
    if (!failed_) finish_outputs(plan_, buffers_.data(), sums_);
    on_end(error_);
  }

  Kernel& kernel_;
  const Plan& plan_;
  Counters* const counters_;
  const std::vector<void*> buffers_;
  const int64_t blocks_;
  std::atomic<int64_t> next_{0}, unfinished_, ticks_{0}, timed_rows_{0};
  std::vector<double> sums_;
  std::atomic<bool> failed_{false};
  std::string error_;
};

// If outputs are summed over rows, the blocks depend on the shapes alone. The rounding of the sums
// then never depends on timing, or on the number of cores.
int64_t block_count(const Plan& plan, int64_t threads, int64_t most_summed) {
  if (plan.sum_size == 0) return std::min(plan.rows, threads * kBlocksPerThread);
  const auto affordable = static_cast<int64_t>(kMaxSumBytes / sizeof(double) / plan.sum_size);
  return std::max<int64_t>(1, std::min({plan.rows, most_summed, affordable}));
}

bool worth_spreading(const Plan& plan) {
  return plan.seconds_per_row.load(std::memory_order_relaxed) * static_cast<double>(plan.rows) >
         kWorthSpreading;
}

void spread(const std::shared_ptr<Job>& job, ThreadPool& pool, int64_t threads) {
  job->on_end = pool.defer();
  for (int64_t helper = 1; helper < threads; ++helper) {
    auto* share = new std::shared_ptr<Job>(job);
    if (!pool.schedule(Job::work, share)) delete share;
  }
  Job::work(new std::shared_ptr<Job>(job));
}

// Passing the GIL from one thread to another costs more than a quick row does.
bool are_heavy_python_rows(const Plan& plan) {
  const double seconds = plan.seconds_per_row;
  return seconds > 10e-6 && seconds * static_cast<double>(plan.rows) > 5 * kWorthSpreading;
}

// More threads help only if the function releases the GIL, and only a trial shows that. So this
// times one block on one thread, and then the other blocks on all threads. It returns false, and
// has run nothing, if the rows are best run on one thread.
bool run_python_blocks(Kernel& kernel, const Plan& plan, void* const* buffers, Counters* counters) {
  const int64_t call = plan.calls++;
  const bool is_trial = call < 2 || call % 32 == 0;
  const bool may_gain = is_trial || plan.gains_from_threads;
  if (!plan.sum_size && call > 0 && !(may_gain && are_heavy_python_rows(plan))) return false;

  OwnThreads pool;
  const int64_t threads = pool.size(), blocks = block_count(plan, threads, kMaxSummedPythonBlocks);
  const auto job = std::make_shared<Job>(kernel, plan, buffers, blocks, counters);
  job->on_end = pool.defer();
  if (is_trial) job->run_next_block();
  const int64_t left = blocks - is_trial;
  const double alone = plan.seconds_per_row * static_cast<double>(plan.rows - plan.rows / blocks);
  const bool spreads = may_gain && threads > 1 && left > 1 && are_heavy_python_rows(plan);
  const Clock::time_point start = Clock::now();
  if (spreads) spread(job, pool, std::min(threads, left));
  while (job->run_next_block()) {}
  pool.wait();
  if (spreads && is_trial) plan.gains_from_threads = seconds_since(start) < 0.85 * alone;
  return true;
}

// A row that waits for a program may take hours, so none is run alone as a trial.
void run_waiting_blocks(Kernel& kernel, const Plan& plan, void* const* buffers, Counters* counters) {
  OwnThreads pool;
  const int64_t blocks = block_count(plan, pool.size(), kMaxSummedBlocks);
  spread(std::make_shared<Job>(kernel, plan, buffers, blocks, counters), pool,
         std::min(pool.size(), blocks));
  pool.wait();
}

void run_blocks(Kernel& kernel, const Plan& plan, void* const* buffers, ThreadPool* pool,
                Counters* counters) {
  const int64_t threads = pool ? pool->size() : 1;
  const int64_t blocks = block_count(plan, threads, kMaxSummedBlocks);
  const auto job = std::make_shared<Job>(kernel, plan, buffers, blocks, counters);
  std::string error;
  job->on_end = [&error](const std::string& message) { error = message; };
  // Each block that runs here updates the estimate.
  for (int64_t left = blocks; left > 0; --left) {
    if (threads > 1 && left > 1 && worth_spreading(plan)) {
      return spread(job, *pool, std::min(threads, left));
    }
    job->run_next_block();
  }
  if (!error.empty()) throw std::runtime_error(error);
}

}  // namespace

void run_rows(Kernel& kernel, const Plan& plan, void* const* buffers, ThreadPool* pool,
              const Placement& placement) {
  kernel.count_call();
  Counters* const counters = is_monitored() ? kernel.traits.counters.get() : nullptr;
  if (counters) counters->queue(plan.rows);

  const bool may_spread = kernel.traits.parallel_rows && plan.rows > 1;
  if (may_spread && kernel.traits.waits_for_program) {
    return run_waiting_blocks(kernel, plan, buffers, counters);
  } else if (may_spread && kernel.is_python()) {
    if (run_python_blocks(kernel, plan, buffers, counters)) return;
  } else if (may_spread && (plan.sum_size || plan.seconds_per_row < 0 || worth_spreading(plan))) {
    return run_blocks(kernel, plan, buffers, pool, counters);
  }

  std::vector<double> sums(plan.sum_size);
  if (plan.rows > 0) {
    const HeldLocks held(kernel.traits.locks, kernel.traits.label);
    const Clock::time_point start = may_spread ? Clock::now() : Clock::time_point();
    run_range(kernel, plan, buffers, 0, plan.rows, sums.data(), placement, counters);
    if (may_spread) plan.seconds_per_row = seconds_since(start) / static_cast<double>(plan.rows);
  }
  if (!plan.plain_outputs) finish_outputs(plan, buffers, sums);
}

}  // namespace jaxbind
