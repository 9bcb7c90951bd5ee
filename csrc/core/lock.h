// Keeps kernels that are not thread-safe from running at the same time.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace jaxbind {

// Recursive, since a host function may call its own op.
struct Lock {
  std::recursive_timed_mutex mutex;
};

// Takes the locks in order, and warns about a long wait: it may be a deadlock.
class HeldLocks {
 public:
  HeldLocks(const std::vector<std::shared_ptr<Lock>>& locks, const std::string& label)
      : locks_(locks) {
    for (const auto& lock : locks_)
      if (!lock->mutex.try_lock()) wait(*lock, label);
  }
  ~HeldLocks() {
    for (const auto& lock : locks_) lock->mutex.unlock();
  }
  HeldLocks(const HeldLocks&) = delete;
  HeldLocks& operator=(const HeldLocks&) = delete;

 private:
  static void wait(Lock& lock, const std::string& label) noexcept;
  const std::vector<std::shared_ptr<Lock>>& locks_;
};

}  // namespace jaxbind
