// Host memory for one staged call, from a bounded pool of pinned blocks.
#pragma once

#include <cstddef>
#include <memory>

#include "cuda/driver.h"

namespace jaxbind::cuda {

struct PinnedBlock;

// Work on `stream` may use the memory at once, and may still be using it when this is destroyed.
// The host may touch it only after the stream has been synchronized.
//
// What the pool has no room for gets ordinary memory, which is slower. So no call ever waits for
// another, which could be the one that it is nested in.
class StagingMemory {
 public:
  StagingMemory(size_t bytes, Context context, Stream stream);
  ~StagingMemory();
  StagingMemory(const StagingMemory&) = delete;
  StagingMemory& operator=(const StagingMemory&) = delete;

  char* data() const;

 private:
  const Stream stream_;
  PinnedBlock* const block_;
  std::unique_ptr<std::max_align_t[]> unpinned_;
};

}  // namespace jaxbind::cuda
