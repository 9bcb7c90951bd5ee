// Runs a kernel over all the rows of a call, on this thread or spread over a thread pool.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/kernel.h"
#include "core/plan.h"
#include "core/rows.h"

namespace jaxbind {

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int64_t size() = 0;
  // False if the task will never run.
  virtual bool schedule(void (*task)(void*), void* data) = 0;
  // Makes the call asynchronous. The result ends it, from any thread, with an error or with "".
  virtual std::function<void(const std::string&)> defer() = 0;
};

// Throws on failure, unless the call was deferred. `pool` may be null. `kernel` and `plan` must
// outlive the call.
void run_rows(Kernel& kernel, const Plan& plan, void* const* buffers, ThreadPool* pool,
              Placement placement = {});

}  // namespace jaxbind
