// A stand-in for libcuda.so.1. Each stream is a thread that runs its work late, so that whatever
// relies on timing instead of ordering reads stale bytes. "Device" memory is host memory.
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kOutOfMemory = 2, kInvalidContext = 201, kInvalidHandle = 400, kNotReady = 600,
              kIllegalAddress = 700;

struct Stream {
  intptr_t context;
  std::deque<std::function<void()>> work;
  int64_t submitted = 0, finished = 0;
  std::condition_variable changed;
};

struct Event {
  intptr_t context;
  Stream* stream = nullptr;
  int64_t position = 0;
};

struct State {
  std::mutex mutex;
  std::map<intptr_t, Stream*> default_streams;
  std::map<char*, size_t> pinned;
  std::multimap<const char*, int> in_flight;  // host addresses of copies that have yet to run
  std::map<std::string, int64_t> counts{{"delay_us", 50}, {"devices", 1}};
  std::string failing;
};
State& state = *new State;
using Guard = std::unique_lock<std::mutex>;
thread_local std::vector<intptr_t> contexts;

void serve(Stream* stream) {
  for (Guard guard(state.mutex);; ++stream->finished, stream->changed.notify_all()) {
    stream->changed.wait(guard, [&] { return !stream->work.empty(); });
    const auto work = std::move(stream->work.front());
    stream->work.pop_front();
    const std::chrono::microseconds delay(state.counts["delay_us"]);
    guard.unlock();
    std::this_thread::sleep_for(delay);
    work();
    guard.lock();
  }
}

Stream* new_stream(intptr_t context) {
  auto* stream = new Stream;
  stream->context = context;
  std::thread(serve, stream).detach();
  return stream;
}

Stream* resolve(Stream* stream) {
  if (reinterpret_cast<intptr_t>(stream) != 1) return stream;
  Stream*& found = state.default_streams[contexts.back()];
  return found ? found : found = new_stream(contexts.back());
}

void submit(Stream* stream, std::function<void()> work) {
  stream->work.push_back(std::move(work));
  ++stream->submitted;
  stream->changed.notify_all();
}

void await(Guard& guard, Stream* stream, int64_t position) {
  if (stream) stream->changed.wait(guard, [&] { return stream->finished >= position; });
}

// Counts the call, fails it once if a test asked for that, and else runs `body` under the lock.
template <typename Body>
int entry(const char* name, Body body) {
  Guard guard(state.mutex);
  ++state.counts[name];
  if (state.failing == name) {
    state.failing.clear();
    return std::strcmp(name, "cuMemHostAlloc") == 0 ? kOutOfMemory : kIllegalAddress;
  }
  return contexts.empty() ? kInvalidContext : body(guard);
}

int copy(const char* name, void* to, const void* from, size_t bytes, Stream* stream,
         const void* host) {
  return entry(name, [&](Guard&) {
    const auto mark = state.in_flight.emplace(static_cast<const char*>(host), 0);
    submit(resolve(stream), [=] {
      std::memcpy(to, from, bytes);
      const Guard guard(state.mutex);
      state.in_flight.erase(mark);
    });
    return 0;
  });
}

}  // namespace

extern "C" {

int cuGetErrorName(int status, const char** name) {
  *name = status == kOutOfMemory      ? "CUDA_ERROR_OUT_OF_MEMORY"
          : status == kIllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                      : "CUDA_ERROR_MISUSE";
  return 0;
}
int cuGetErrorString(int, const char** text) { return *text = "says the stand-in", 0; }
int cuStreamGetCtx(Stream* stream, intptr_t* context) { return *context = stream->context, 0; }
int cuCtxPushCurrent_v2(intptr_t context) { return contexts.push_back(context), 0; }
int cuCtxPopCurrent_v2(intptr_t* context) { return *context = contexts.back(), contexts.pop_back(), 0; }

int cuDeviceGetCount(int* count) {
  return entry(__func__, [&](Guard&) { return *count = static_cast<int>(state.counts["devices"]), 0; });
}

int cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return entry(__func__, [&](Guard&) {
    *memory = std::memset(std::aligned_alloc(64, bytes), 0xEE, bytes);
    state.pinned[static_cast<char*>(*memory)] = bytes;
    state.counts["pinned"] += bytes;
    state.counts["peak"] = std::max(state.counts["peak"], state.counts["pinned"]);
    return 0;
  });
}

int cuMemFreeHost(char* memory) {
  return entry(__func__, [&](Guard&) {
    const size_t bytes = state.pinned.at(memory);
    const auto copy = state.in_flight.lower_bound(memory);
    if (copy != state.in_flight.end() && copy->first < memory + bytes) std::abort();
    state.counts["pinned"] -= bytes;
    state.pinned.erase(memory);
    return std::free(memory), 0;
  });
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(__func__, to, from, bytes, stream, to);
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(__func__, to, from, bytes, stream, from);
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(__func__, to, from, bytes, stream, nullptr);
}

int cuStreamSynchronize(Stream* stream) {
  return entry(__func__, [&](Guard& guard) {
    return await(guard, resolve(stream), resolve(stream)->submitted), 0;
  });
}

int cuEventCreate(Event** event, unsigned) {
  return entry(__func__, [&](Guard&) { return *event = new Event{contexts.back()}, 0; });
}
int cuEventDestroy_v2(Event* event) {
  return entry(__func__, [&](Guard&) { return delete event, 0; });
}
int cuEventRecord(Event* event, Stream* stream) {
  return entry(__func__, [&](Guard&) {
    stream = resolve(stream);
    if (stream->context != event->context) return kInvalidHandle;
    return *event = {event->context, stream, stream->submitted}, 0;
  });
}
int cuEventQuery(Event* event) {
  return entry(__func__, [&](Guard&) {
    return event->stream && event->stream->finished < event->position ? kNotReady : 0;
  });
}
int cuEventSynchronize(Event* event) {
  return entry(__func__, [&](Guard& guard) { return await(guard, event->stream, event->position), 0; });
}
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return entry(__func__, [&](Guard&) {
    submit(resolve(stream), [seen = *event] {
      Guard guard(state.mutex);
      await(guard, seen.stream, seen.position);
    });
    return 0;
  });
}

// What follows is for the tests, and is no part of CUDA.

Stream* stand_in_stream(int device) { return new_stream(device + 1); }

void stand_in_copy(Stream* stream, void* to, const void* from, size_t bytes) {
  const Guard guard(state.mutex);
  submit(stream, [=] { std::memcpy(to, from, bytes); });
}

void stand_in_drain(Stream* stream) {
  Guard guard(state.mutex);
  await(guard, stream, stream->submitted);
}

// While "late_peers" is set, the stream stands still, as in a collective that another GPU has yet
// to join.
void stand_in_await_peers(Stream* stream) {
  const Guard guard(state.mutex);
  if (!state.counts["late_peers"]) return;
  submit(stream, [] {
    Guard guard(state.mutex);
    while (state.counts["late_peers"]) {
      guard.unlock();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      guard.lock();
    }
  });
}

// A GPU kernel.
void stand_in_multiply(Stream* stream, double* out, const double* x, const double* y, int64_t n) {
  const Guard guard(state.mutex);
  submit(resolve(stream), [=] {
    for (int64_t i = 0; i < n; ++i) out[i] = x[i] * y[i];
  });
}

int64_t stand_in_count(const char* name) {
  const Guard guard(state.mutex);
  return state.counts[name];
}

void stand_in_set(const char* name, int64_t value) {
  const Guard guard(state.mutex);
  state.counts[name] = value;
}

void stand_in_fail_once(const char* name) {
  const Guard guard(state.mutex);
  state.failing = name;
}

}  // extern "C"
