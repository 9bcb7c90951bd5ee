#include "cuda/staging_memory.h"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

namespace jaxbind::cuda {

struct PinnedBlock {
  size_t bytes;
  Context context;
  void* memory = nullptr;
  Event last_use = nullptr;
  Stream last_stream = nullptr;
  bool in_use = true;
};

namespace {

constexpr size_t kSmallestBlock = size_t{64} << 10;
constexpr size_t kDefaultMib = 1024;

size_t pool_limit() {
  const char* text = std::getenv("JAXBIND_PINNED_MIB");
  if (!text) return kDefaultMib << 20;
  const std::string digits(text);
  if (digits.empty() || digits.size() > 9 || digits.find_first_not_of("0123456789") != digits.npos)
    throw std::runtime_error("found JAXBIND_PINNED_MIB=" + digits + ". Give a whole number of MiB.");
  return std::stoull(digits) << 20;
}

// Rounds a size up by at most a quarter, so that calls of similar sizes can share blocks.
size_t block_size(size_t bytes) {
  size_t step = kSmallestBlock;
  while (step * 8 <= bytes) step *= 2;
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

class Pool {
 public:
  // Null if there is no room.
  PinnedBlock* take(size_t bytes, Context context, Stream stream) {
    std::vector<PinnedBlock*> evicted;
    PinnedBlock* block;
    {
      const std::lock_guard<std::mutex> guard(mutex_);
      if ((block = reusable(bytes, context, stream))) {
        block->in_use = true;
        return block;
      }
      if (!make_room(block_size(bytes), evicted)) return nullptr;
      block = &blocks_.emplace_back(PinnedBlock{block_size(bytes), context});
    }
    // Outside the lock: pinning is slow, and freeing waits for the GPU.
    for (PinnedBlock* old : evicted) discard(old);
    try {
      block->last_use = create_event();
      block->memory = allocate_pinned(block->bytes);
    } catch (...) {
      discard(block);
      throw;
    }
    return block;
  }

  void give_back(PinnedBlock* block, Stream stream) noexcept {
    try {
      record(block->last_use, stream);
    } catch (const std::exception&) {
      // Without an event, we could not find out later when the stream has finished with the block.
      drain(stream);
      return discard(block);
    }
    const std::lock_guard<std::mutex> guard(mutex_);
    block->last_stream = stream;
    block->in_use = false;
  }

  static void drain(Stream stream) noexcept {
    try {
      synchronize(stream);
    } catch (const std::exception&) {  // a stream that has failed runs nothing more
    }
  }

 private:
  // The copy back to the GPU is asynchronous. Until it is done, only a call on the same stream may
  // reuse the block.
  PinnedBlock* reusable(size_t bytes, Context context, Stream stream) {
    PinnedBlock* best = nullptr;
    for (PinnedBlock& block : blocks_) {
      const bool fits = !block.in_use && block.context == context && block.bytes >= bytes;
      if (fits && (!best || block.bytes < best->bytes) &&
          (block.last_stream == stream || has_passed(block.last_use)))
        best = &block;
    }
    return best;
  }

  // Evicted blocks count as in use until they are freed, so that the limit holds at all times.
  bool make_room(size_t bytes, std::vector<PinnedBlock*>& evicted) {
    size_t busy = 0, total = 0;
    for (const PinnedBlock& block : blocks_) {
      total += block.bytes;
      busy += block.in_use ? block.bytes : 0;
    }
    if (busy + bytes > limit_) return false;
    for (auto block = blocks_.begin(); total + bytes > limit_; ++block) {
      if (block->in_use) continue;
      block->in_use = true;
      total -= block->bytes;
      evicted.push_back(&*block);
    }
    return true;
  }

  void discard(PinnedBlock* block) noexcept {
    try {
      if (block->last_stream) wait_for(block->last_use);
    } catch (const std::exception&) {  // as in drain
    }
    if (block->memory) free_pinned(block->memory);
    if (block->last_use) destroy_event(block->last_use);
    const std::lock_guard<std::mutex> guard(mutex_);
    blocks_.remove_if([block](const PinnedBlock& each) { return &each == block; });
  }

  const size_t limit_ = pool_limit();
  std::mutex mutex_;
  std::list<PinnedBlock> blocks_;
};

// Never destroyed: the driver may be gone by then, and the system takes the memory back.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

}  // namespace

StagingMemory::StagingMemory(size_t bytes, Context context, Stream stream)
    : stream_(stream), block_(pool().take(bytes, context, stream)) {
  if (block_) return;
  unpinned_.reset(new (std::nothrow) std::max_align_t[bytes / sizeof(std::max_align_t) + 1]);
  if (!unpinned_)
    throw std::runtime_error("could not allocate " + std::to_string(bytes) +
                             " bytes of host memory to copy its arrays from the GPU");
}

StagingMemory::~StagingMemory() {
  if (block_) {
    pool().give_back(block_, stream_);
  } else {
    Pool::drain(stream_);
  }
}

char* StagingMemory::data() const {
  return static_cast<char*>(block_ ? block_->memory : unpinned_.get());
}

}  // namespace jaxbind::cuda
