#include "python/host_function/stall_watch.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/embedder.h"

namespace jaxbind {
namespace {

constexpr int kStalledSeconds = 7;
constexpr std::clock_t kIdleTicks = CLOCKS_PER_SEC / 20;  // of CPU time in a second

struct Watches {
  std::mutex mutex;
  std::vector<std::weak_ptr<StallWatch>> all;
  bool has_thread = false;
};
Watches& watches = *new Watches;  // never destroyed: the watching thread runs until the process ends

}  // namespace

std::shared_ptr<StallWatch> StallWatch::start(const std::string& message) {
  if (message.empty()) return nullptr;
  auto watch = std::make_shared<StallWatch>();
  watch->message_ = message;
  const std::lock_guard<std::mutex> guard(watches.mutex);
  watches.all.push_back(watch);
  if (!std::exchange(watches.has_thread, true)) std::thread(watch_all).detach();
  return watch;
}

bool StallWatch::has_just_stalled(bool process_is_idle) {
  if (idle_seconds_ >= kStalledSeconds) return false;
  const uint64_t ended = ended_;
  const bool is_stuck = std::exchange(last_ended_, ended) == ended && begun_ > ended;
  idle_seconds_ = is_stuck && process_is_idle ? idle_seconds_ + 1 : 0;
  return idle_seconds_ == kStalledSeconds;
}

void StallWatch::watch_all() {
  for (;;) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const bool is_idle = std::clock() - before < kIdleTicks;
    std::vector<std::string> messages;
    {
      const std::lock_guard<std::mutex> guard(watches.mutex);
      auto& all = watches.all;
      all.erase(std::remove_if(all.begin(), all.end(), [](auto& each) { return each.expired(); }),
                all.end());
      for (const auto& each : all)
        if (const auto watch = each.lock(); watch && watch->has_just_stalled(is_idle))
          messages.push_back(watch->message_);
    }
    for (const std::string& message : messages) embedder().warn(message);
  }
}

}  // namespace jaxbind
