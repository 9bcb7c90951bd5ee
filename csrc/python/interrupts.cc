#include "python/interrupts.h"

#include <signal.h>

#include <atomic>
#include <mutex>

namespace jaxbind {
namespace {

using Handler = void (*)(int);

std::atomic<uint64_t> interrupts{0};
std::atomic<Handler> wrapped{nullptr};

void count_and_pass_on(int number) {
  ++interrupts;
  wrapped.load()(number);
}

}  // namespace

uint64_t count_interrupts() {
  static std::mutex mutex;
  const std::lock_guard<std::mutex> guard(mutex);
  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  const Handler current = action.sa_handler;
  const bool is_plain = !(action.sa_flags & SA_SIGINFO) && current != SIG_DFL && current != SIG_IGN;
  // Each call of `signal.signal` puts Python's C handler back, so we install ours again. We leave
  // any other handler in place, since it may itself call ours.
  if (is_plain && (!wrapped || current == wrapped)) {
    wrapped = current;
    action.sa_handler = count_and_pass_on;
    sigaction(SIGINT, &action, nullptr);
  }
  return interrupts;
}

}  // namespace jaxbind
