// Keeps kernels that are not thread-safe from running at the same time.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace jaxbind {

// The lock is recursive, since a host function may call its own op. Unlocking it is a plain store,
// whereas std::recursive_timed_mutex would add several percent to a small native call.
class Lock {
 public:
  bool try_lock() {
    const std::thread::id self = std::this_thread::get_id();
    std::thread::id owner;
    if (!owner_.compare_exchange_strong(owner, self, std::memory_order_acquire) && owner != self)
      return false;
    ++depth_;
    return true;
  }
  bool try_lock_until(std::chrono::steady_clock::time_point deadline);
  void unlock() {
    if (--depth_ > 0) return;
    owner_.store({}, std::memory_order_release);
    if (waiters_.load(std::memory_order_relaxed) > 0) wake();
  }

 private:
  void wake();

  std::atomic<std::thread::id> owner_{std::thread::id()};
  int depth_ = 0;
  std::atomic<int> waiters_{0};
  std::mutex sleeping_;
  std::condition_variable freed_;
};

// Takes the locks in order, and warns about a long wait: it may be a deadlock.
class HeldLocks {
 public:
  HeldLocks(const std::vector<std::shared_ptr<Lock>>& locks, const std::string& label)
      : locks_(locks) {
    for (const auto& lock : locks_)
      if (!lock->try_lock()) wait(*lock, label);
  }
  ~HeldLocks() {
    for (const auto& lock : locks_) lock->unlock();
  }
  HeldLocks(const HeldLocks&) = delete;
  HeldLocks& operator=(const HeldLocks&) = delete;

 private:
  static void wait(Lock& lock, const std::string& label) noexcept;
  const std::vector<std::shared_ptr<Lock>>& locks_;
};

}  // namespace jaxbind
