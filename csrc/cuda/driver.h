// The CUDA driver, loaded on first use, so that building and importing jaxbind need no CUDA.
#pragma once

#include <cstddef>

namespace jaxbind::cuda {

using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;

// The legacy default stream of the current context.
inline Stream default_stream() { return reinterpret_cast<Stream>(1); }

// All of these throw with the driver's own words, except where they are noexcept.
void* allocate_pinned(size_t bytes);
void free_pinned(void* memory) noexcept;
void copy_to_host(void* host, const void* device, size_t bytes, Stream stream);
void copy_to_device(void* device, const void* host, size_t bytes, Stream stream);
void copy_on_device(void* to, const void* from, size_t bytes, Stream stream);
void synchronize(Stream stream);
bool has_several_devices();  // that this process can see

Event create_event();
void destroy_event(Event event) noexcept;
void record(Event event, Stream stream);
bool has_passed(Event event);
void wait_for(Event event);
// Makes later work on `then` wait for what is now on `first`, without blocking the host.
void order(Stream first, Stream then);

// Makes a stream's context the thread's current one.
class ContextScope {
 public:
  explicit ContextScope(Stream stream);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  Context context = nullptr;
};

}  // namespace jaxbind::cuda
