// What the engine needs from the program that it is linked into: Python, or the C runtime.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace jaxbind {

class Kernel;

class Embedder {
 public:
  virtual ~Embedder() = default;
  // The kernel for a key in compiled code. Throws if there is none.
  virtual std::shared_ptr<Kernel> find_kernel(std::string_view key) = 0;
  virtual void warn(const std::string& message) = 0;
  // Runs `wait` while the embedder's own lock, such as the GIL, is released by this thread.
  virtual void block(const std::function<void()>& wait) { wait(); }
  // Throws an error that native code has left in the embedder's state for this thread.
  virtual void throw_pending_error() {}
};

// Each program that links the engine defines this.
Embedder& embedder();

}  // namespace jaxbind
