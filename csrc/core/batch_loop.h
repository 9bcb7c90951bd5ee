// Runs a kernel over all the rows of a call, on this thread or spread over a thread pool.
#pragma once

#include "core/kernel.h"
#include "core/rows/plan.h"
#include "core/rows/rows.h"
#include "core/threads/thread_pool.h"

namespace jaxbind {

// Throws on failure, unless the call was deferred. `pool` may be null. `kernel` and `plan` must
// outlive the call.
void run_rows(Kernel& kernel, const Plan& plan, void* const* buffers, ThreadPool* pool,
              const Placement& placement = {});

}  // namespace jaxbind
