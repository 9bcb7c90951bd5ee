// What `jaxbind.monitor` reads: how many rows an op has run, and how long they took.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace jaxbind {

// While this is zero, nothing is counted.
inline std::atomic<int> open_monitors{0};

inline bool is_monitored() { return open_monitors.load(std::memory_order_relaxed) > 0; }

// Each row that is queued ends up either finished or dropped.
struct Counters {
  std::atomic<int64_t> queued{0};
  std::atomic<int64_t> finished{0};  // those that failed too
  std::atomic<int64_t> dropped{0};   // never run, since their call had ended
  std::atomic<int64_t> failures{0};
  std::atomic<int64_t> nanoseconds{0};
  // The value of `queued` when none was last left to run. A progress bar counts from here.
  std::atomic<int64_t> batch_start{0};

  void queue(int64_t rows) {
    if (const int64_t before = queued; finished + dropped == before) batch_start = before;
    queued += rows;
  }
};

// Adds the time for which it lives to the counters, which may be null.
class CountedTime {
 public:
  explicit CountedTime(Counters* counters)
      : counters_(counters), start_(counters ? Clock::now() : Clock::time_point()) {}
  CountedTime(const CountedTime&) = delete;
  CountedTime& operator=(const CountedTime&) = delete;
  ~CountedTime() {
    if (counters_) counters_->nanoseconds += std::chrono::nanoseconds(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Counters* const counters_;
  const Clock::time_point start_;
};

}  // namespace jaxbind
