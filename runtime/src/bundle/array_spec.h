// The dtype and shape of an input, an output or a kwarg.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "pjrt_c_api.h"

namespace jaxbind::runtime {

struct Dtype {
  const char* name;
  int32_t code;  // of jaxbind/kernel.h
  PJRT_Buffer_Type pjrt;
};

// Null for an unknown name. "string" is for kwargs, and has no PJRT type.
const Dtype* find_dtype(std::string_view name);

struct ArraySpec {
  std::string name;
  const Dtype* dtype;
  std::vector<int64_t> shape;
  size_t bytes;
};

// As in "float32[2,3]".
std::string type_text(const char* dtype, const int64_t* shape, size_t ndim);

}  // namespace jaxbind::runtime
