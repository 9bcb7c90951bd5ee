#include "cuda/driver.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace jaxbind::cuda {
namespace {

constexpr int kNotReady = 600;
constexpr unsigned kPortable = 1, kWithoutTiming = 2;

void* find(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error("could not load the CUDA driver, libcuda.so.1");
  void* function = dlsym(library, name);
  if (!function) throw std::runtime_error(std::string("needs a CUDA driver that has ") + name);
  return function;
}

// Device addresses are 64-bit integers to the driver, and are passed as pointers are.
template <typename... Args>
struct Function {
  explicit Function(const char* symbol)
      : name(symbol), unchecked(reinterpret_cast<int (*)(Args...)>(find(symbol))) {}
  void operator()(Args... args) const { check(unchecked(args...)); }
  void check(int status) const;

  const char* const name;
  int (*const unchecked)(Args...);
};

struct Driver {
  Function<int, const char**> error_name{"cuGetErrorName"}, error_text{"cuGetErrorString"};
  Function<void**, size_t, unsigned> allocate{"cuMemHostAlloc"};
  Function<void*> free{"cuMemFreeHost"};
  Function<void*, const void*, size_t, Stream> to_host{"cuMemcpyDtoHAsync_v2"},
      to_device{"cuMemcpyHtoDAsync_v2"}, on_device{"cuMemcpyDtoDAsync_v2"};
  Function<int*> count_devices{"cuDeviceGetCount"};
  Function<Stream> synchronize{"cuStreamSynchronize"};
  Function<Stream, Event, unsigned> stream_wait{"cuStreamWaitEvent"};
  Function<Stream, Context*> context_of{"cuStreamGetCtx"};
  Function<Context> push_context{"cuCtxPushCurrent_v2"};
  Function<Context*> pop_context{"cuCtxPopCurrent_v2"};
  Function<Event*, unsigned> create_event{"cuEventCreate"};
  Function<Event, Stream> record{"cuEventRecord"};
  Function<Event> destroy_event{"cuEventDestroy_v2"}, query{"cuEventQuery"},
      host_wait{"cuEventSynchronize"};
};

const Driver& driver() {
  static const Driver instance;
  return instance;
}

template <typename... Args>
void Function<Args...>::check(int status) const {
  if (status == 0) return;
  const char *code = nullptr, *text = nullptr;
  driver().error_name.unchecked(status, &code);
  driver().error_text.unchecked(status, &text);
  throw std::runtime_error(std::string("met a CUDA error in ") + name + ": " +
                           (code ? code : std::to_string(status)) + ", " + (text ? text : "unknown"));
}

}  // namespace

void* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  try {
    driver().allocate(&memory, bytes, kPortable);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) + ". It asked for " + std::to_string(bytes) +
                             " bytes of pinned host memory. Lower JAXBIND_PINNED_MIB to use less.");
  }
  return memory;
}

void free_pinned(void* memory) noexcept { driver().free.unchecked(memory); }

void copy_to_host(void* host, const void* device, size_t bytes, Stream stream) {
  if (bytes) driver().to_host(host, device, bytes, stream);
}

void copy_to_device(void* device, const void* host, size_t bytes, Stream stream) {
  if (bytes) driver().to_device(device, host, bytes, stream);
}

void copy_on_device(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes) driver().on_device(to, from, bytes, stream);
}

void synchronize(Stream stream) { driver().synchronize(stream); }

bool has_several_devices() {
  int count = 0;
  driver().count_devices(&count);
  return count > 1;
}

Event create_event() {
  Event event = nullptr;
  driver().create_event(&event, kWithoutTiming);
  return event;
}

void destroy_event(Event event) noexcept { driver().destroy_event.unchecked(event); }
void record(Event event, Stream stream) { driver().record(event, stream); }
void wait_for(Event event) { driver().host_wait(event); }

bool has_passed(Event event) {
  const int status = driver().query.unchecked(event);
  if (status != kNotReady) driver().query.check(status);
  return status == 0;
}

void order(Stream first, Stream then) {
  // The driver keeps a destroyed event until the work that refers to it is done.
  struct Marker {
    Event event = create_event();
    ~Marker() { destroy_event(event); }
  } marker;
  record(marker.event, first);
  driver().stream_wait(then, marker.event, 0);
}

ContextScope::ContextScope(Stream stream) {
  driver().context_of(stream, &context);
  driver().push_context(context);
}

ContextScope::~ContextScope() {
  Context popped;
  driver().pop_context.unchecked(&popped);
}

}  // namespace jaxbind::cuda
