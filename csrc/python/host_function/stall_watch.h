// Warns, once, about a Python function that is stuck while the whole process is idle.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace jaxbind {

class StallWatch {
 public:
  // Null for an empty message. One thread watches them all, for as long as they live.
  static std::shared_ptr<StallWatch> start(const std::string& message);

  // Marks one row as under way. `watch` may be null.
  class Row {
   public:
    explicit Row(StallWatch* watch) : watch_(watch) {
      if (watch_) ++watch_->begun_;
    }
    ~Row() {
      if (watch_) ++watch_->ended_;
    }
    Row(const Row&) = delete;
    Row& operator=(const Row&) = delete;

   private:
    StallWatch* const watch_;
  };

 private:
  [[noreturn]] static void watch_all();
  bool has_just_stalled(bool process_is_idle);

  std::string message_;
  std::atomic<uint64_t> begun_{0}, ended_{0};
  uint64_t last_ended_ = 0;
  int idle_seconds_ = 0;
};

}  // namespace jaxbind
