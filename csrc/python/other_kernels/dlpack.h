// The little that jaxbind needs to know of DLPack's binary interface.
#pragma once

#include <cstdint>

namespace jaxbind::dlpack {

constexpr int32_t kHost = 1, kCuda = 2;

// DLPack's unversioned managed tensor, flattened.
struct Tensor {
  void* data;
  int32_t platform, device, rank;
  uint8_t number_kind, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t offset;
  void* context;
  void (*release)(Tensor*);
};

}  // namespace jaxbind::dlpack
