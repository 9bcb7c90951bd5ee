// A kernel that is a Python function on GPU buffers.
#pragma once

#include <cstdint>
#include <vector>

#include "core/kernel.h"
#include "python/interpreter.h"

namespace jaxbind {

// Calls function(buffers, n_args, device) for each row, where a buffer is (address, dtype, shape).
// The function works on CUDA's default stream, which is ordered with XLA's before and after.
class DeviceKernel final : public Kernel {
 public:
  DeviceKernel(KernelTraits traits, PyObject* function);
  void run(Rows& rows) override;

 private:
  void run_on_default_stream(Rows& rows);
  const SharedRef function_;
};

// A DLPack capsule for GPU memory, which keeps `owner` alive until its consumer lets go.
Ref dlpack_capsule(PyObject* owner, void* data, int32_t device, uint8_t number_kind, uint8_t bits,
                   std::vector<int64_t> shape);

}  // namespace jaxbind
