#include "python/other_kernels/device_kernel.h"

#include "core/rows/rows.h"
#include "cuda/driver.h"
#include "python/other_kernels/dlpack.h"

namespace jaxbind {
namespace {

Ref describe(const jaxbind_array& array) {
  Ref shape = checked(PyTuple_New(array.ndim));
  for (int32_t i = 0; i < array.ndim; ++i)
    PyTuple_SET_ITEM(shape.get(), i, checked(PyLong_FromLongLong(array.shape[i])).release());
  const auto address = static_cast<unsigned long long>(reinterpret_cast<uintptr_t>(array.data));
  return checked(Py_BuildValue("(KiO)", address, array.dtype, shape.get()));
}

struct SharedTensor {
  dlpack::Tensor tensor;
  std::vector<int64_t> shape, strides;
  SharedRef owner;
};

void release_tensor(dlpack::Tensor* tensor) {
  const std::unique_ptr<SharedTensor> shared(static_cast<SharedTensor*>(tensor->context));
  // At once, even if the consumer has let go of the GIL: a late release would look like a kept array.
  try {
    const InPython in_python;
    Py_DECREF(shared->owner.release());
  } catch (const std::exception&) {  // the interpreter is exiting
  }
}

// A consumer renames the capsule, and then owns the tensor.
void release_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor"))
    release_tensor(static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule, "dltensor")));
}

}  // namespace

DeviceKernel::DeviceKernel(KernelTraits kernel_traits, PyObject* function)
    : Kernel(std::move(kernel_traits)), function_(share(function)) {}

void DeviceKernel::run(Rows& rows) {
  const auto stream = static_cast<cuda::Stream>(rows.placement.stream);
  cuda::order(stream, cuda::default_stream());
  // After a failure too, XLA must not reuse buffers that launched work may still write.
  try {
    run_on_default_stream(rows);
  } catch (const std::exception&) {
    cuda::order(cuda::default_stream(), stream);
    throw;
  }
  cuda::order(cuda::default_stream(), stream);
}

void DeviceKernel::run_on_default_stream(Rows& rows) {
  const InPython in_python;
  const auto count = static_cast<Py_ssize_t>(rows.plan.arrays.size());
  for (; !rows.done(); rows.advance()) {
    throw_if_exiting();
    const Ref buffers = checked(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; ++i)
      PyTuple_SET_ITEM(buffers.get(), i, describe(rows.arrays()[i]).release());
    checked(PyObject_CallFunction(function_.get(), "Oni", buffers.get(),
                                  static_cast<Py_ssize_t>(rows.plan.n_args), rows.placement.device));
  }
}

Ref dlpack_capsule(PyObject* owner, void* data, int32_t device, uint8_t number_kind, uint8_t bits,
                   std::vector<int64_t> shape) {
  auto shared = std::make_unique<SharedTensor>();
  shared->owner = share(owner);
  shared->shape = std::move(shape);
  const size_t rank = shared->shape.size();
  shared->strides.assign(rank, 1);
  for (size_t i = rank; i-- > 1;) shared->strides[i - 1] = shared->strides[i] * shared->shape[i];
  shared->tensor = {data, dlpack::kCuda, device, static_cast<int32_t>(rank), number_kind, bits, 1,
                    shared->shape.data(), shared->strides.data(), 0, shared.get(), release_tensor};
  Ref capsule = checked(PyCapsule_New(&shared->tensor, "dltensor", release_unused));
  static_cast<void>(shared.release());
  return capsule;
}

}  // namespace jaxbind
