// The engine's own threads: for calls outside XLA, and for Python, which must not fill XLA's pool,
// since a function that calls JAX would then wait for a thread forever.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string>

#include "core/threads/thread_pool.h"

namespace jaxbind {

// Lends them to one call, whose caller must then wait().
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

// One core cannot fill the memory bus, nor fault in fresh pages fast enough.
void copy_on_all_cores(void* to, const void* from, size_t bytes);

}  // namespace jaxbind
