// Threads that the rows of a call can spread over: XLA's, or the engine's own.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace jaxbind {

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int64_t size() = 0;
  // False if the task will never run.
  virtual bool schedule(void (*task)(void*), void* data) = 0;
  // Makes the call asynchronous, and returns the function that ends it. Any thread may call that,
  // with an error message or with "" for success.
  virtual std::function<void(const std::string&)> defer() = 0;
};

}  // namespace jaxbind
