#include "core/threads/lock.h"

#include "core/embedder.h"

namespace jaxbind {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kLongWait{10};
constexpr std::chrono::milliseconds kNap{2};  // unlock() has no fence, so it may miss a new waiter

bool Lock::try_lock_until(Clock::time_point deadline) {
  std::unique_lock<std::mutex> guard(sleeping_);
  ++waiters_;
  bool taken;
  while (!(taken = try_lock()) && Clock::now() < deadline) freed_.wait_for(guard, kNap);
  --waiters_;
  return taken;
}

void Lock::wake() {
  const std::lock_guard<std::mutex> guard(sleeping_);
  freed_.notify_one();
}

void HeldLocks::wait(Lock& lock, const std::string& label) noexcept {
  embedder().block([&] {
    if (lock.try_lock_until(Clock::now() + kLongWait)) return;
    embedder().warn(label + " has waited " + std::to_string(kLongWait.count()) +
                    " s for another call of the same op or library to end. If its code may run on "
                    "several threads at once, or calls its own op, pass thread_safe=True.");
    lock.try_lock_until(Clock::time_point::max());
  });
}

}  // namespace jaxbind
