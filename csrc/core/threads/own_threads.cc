#include "core/threads/own_threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include "core/embedder.h"

namespace jaxbind {
namespace {

int64_t usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

// Threads start when first needed, and never end: each may hold a Python thread state.
struct Queue {
  const pid_t process = getpid();
  const int64_t cores = usable_cores();
  std::mutex mutex;
  std::condition_variable filled;
  std::deque<std::pair<void (*)(void*), void*>> tasks;
  int64_t threads = 0;

  [[noreturn]] void serve() {
    for (;;) {
      std::unique_lock<std::mutex> guard(mutex);
      filled.wait(guard, [&] { return !tasks.empty(); });
      const auto [task, data] = tasks.front();
      tasks.pop_front();
      guard.unlock();
      task(data);
    }
  }
};

Queue& queue() {
  static Queue* const instance = new Queue;
  return *instance;
}

struct Copy {
  static constexpr size_t kPiece = size_t{2} << 20;
  char* to;
  const char* from;
  size_t bytes;
  std::function<void(const std::string&)> on_end;
  std::atomic<size_t> claimed{0}, copied{0};

  static void work(void* shared) {
    const std::unique_ptr<std::shared_ptr<Copy>> owner(static_cast<std::shared_ptr<Copy>*>(shared));
    Copy& copy = **owner;
    for (size_t start; (start = copy.claimed.fetch_add(kPiece)) < copy.bytes;) {
      const size_t size = std::min(kPiece, copy.bytes - start);
      std::memcpy(copy.to + start, copy.from + start, size);
      if ((copy.copied += size) == copy.bytes) copy.on_end("");
    }
  }
};

}  // namespace

// A forked process has none of the threads.
int64_t OwnThreads::size() { return queue().process == getpid() ? queue().cores : 1; }

bool OwnThreads::schedule(void (*task)(void*), void* data) {
  Queue& shared = queue();
  const std::lock_guard<std::mutex> guard(shared.mutex);
  try {
    if (shared.threads < shared.cores - 1) {
      std::thread(&Queue::serve, &shared).detach();
      ++shared.threads;
    }
  } catch (const std::system_error&) {
    return false;
  }
  shared.tasks.emplace_back(task, data);
  shared.filled.notify_one();
  return true;
}

std::function<void(const std::string&)> OwnThreads::defer() {
  running_ = true;
  return [this](const std::string& error) {
    const std::lock_guard<std::mutex> guard(mutex_);
    error_ = error;
    running_ = false;
    ended_.notify_one();
  };
}

void OwnThreads::wait() {
  embedder().block([&] {
    std::unique_lock<std::mutex> guard(mutex_);
    ended_.wait(guard, [&] { return !running_; });
  });
  if (!error_.empty()) throw std::runtime_error(error_);
}

void copy_on_all_cores(void* to, const void* from, size_t bytes) {
  constexpr int64_t kMostThreads = 8;
  if (bytes < 4 * Copy::kPiece) return static_cast<void>(std::memcpy(to, from, bytes));
  OwnThreads threads;
  const std::shared_ptr<Copy> copy(
      new Copy{static_cast<char*>(to), static_cast<const char*>(from), bytes, threads.defer()});
  for (int64_t helper = 1; helper < std::min(threads.size(), kMostThreads); ++helper) {
    auto* share = new std::shared_ptr<Copy>(copy);
    if (!threads.schedule(Copy::work, share)) delete share;
  }
  Copy::work(new std::shared_ptr<Copy>(copy));
  threads.wait();
}

}  // namespace jaxbind
