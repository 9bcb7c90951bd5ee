// The little that jaxbind needs to know of TVM-FFI's binary interface.
#pragma once

#include <cstddef>
#include <cstdint>

#include "python/other_kernels/dlpack.h"

namespace jaxbind::tvm {

enum Tag : int32_t { kNone = 0, kInt = 1, kBool = 2, kFloat = 3, kCString = 8, kTensor = 70 };
constexpr int32_t kFirstCountedTag = 64;  // from here on, a value points to a counted object

struct Value {
  int32_t tag;
  uint32_t zero;
  union {
    int64_t integer;
    double real;
    void* pointer;
  };
};

struct Text {
  const char* start;
  size_t length;
};

struct Error {
  uint64_t object_header[3];
  Text kind, message;
};

// Functions of libtvm_ffi. Those that return an int give 0 on success.
struct Runtime {
  int (*call)(void* function, Value* args, int32_t count, Value* result);
  int (*wrap_tensor)(dlpack::Tensor* tensor, int32_t alignment, int32_t contiguous, void** object);
  int (*drop)(void* object);
  void (*take_error)(Error** error);
  int (*swap_stream)(int32_t platform, int32_t device, void* stream, void** previous);
};

}  // namespace jaxbind::tvm
