#include "core/lock.h"

#include <chrono>

#include "core/embedder.h"

namespace jaxbind {

constexpr std::chrono::seconds kLongWait{10};

void HeldLocks::wait(Lock& lock, const std::string& label) noexcept {
  embedder().block([&] {
    if (lock.mutex.try_lock_for(kLongWait)) return;
    embedder().warn(label + " has waited " + std::to_string(kLongWait.count()) +
                    " s for another call of the same op or library to end. If its code may run on "
                    "several threads at once, or calls its own op, pass thread_safe=True.");
    lock.mutex.lock();
  });
}

}  // namespace jaxbind
