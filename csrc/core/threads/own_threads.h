// The engine's own thread pool. It serves calls that do not come from XLA, and Python kernels.
// Those must not occupy all of XLA's threads, since a function that calls JAX would then wait for a
// free thread forever.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string>

#include "core/threads/thread_pool.h"

namespace jaxbind {

// The pool as one call sees it. Whoever starts the call must then call wait().
class OwnThreads final : public ThreadPool {
 public:
  int64_t size() override;
  bool schedule(void (*task)(void*), void* data) override;
  std::function<void(const std::string&)> defer() override;

  // Returns when a deferred call has ended, and throws its error.
  void wait();

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  bool running_ = false;
  std::string error_;
};

// A large copy is split among threads, because one core can neither saturate the memory bus nor
// handle the page faults of new memory fast enough.
void copy_on_all_cores(void* to, const void* from, size_t bytes);

}  // namespace jaxbind
