#include "python/other_kernels/tvm_kernel.h"

#include <dlfcn.h>

#include <atomic>

#include "core/rows/dtypes.h"
#include "core/rows/small_array.h"
#include "python/other_kernels/tvm_abi.h"

namespace jaxbind {
namespace {

uint8_t dlpack_kind(int32_t dtype) {
  switch (dtype) {
    case JAXBIND_I8: case JAXBIND_I16: case JAXBIND_I32: case JAXBIND_I64: return 0;
    case JAXBIND_U8: case JAXBIND_U16: case JAXBIND_U32: case JAXBIND_U64: return 1;
    case JAXBIND_BF16: return 4;
    case JAXBIND_C64: case JAXBIND_C128: return 5;
    case JAXBIND_BOOL: return 6;
    case JAXBIND_F8E3M4: return 7;
    case JAXBIND_F8E4M3: return 8;
    case JAXBIND_F8E4M3B11FNUZ: return 9;
    case JAXBIND_F8E4M3FN: return 10;
    case JAXBIND_F8E4M3FNUZ: return 11;
    case JAXBIND_F8E5M2: return 12;
    case JAXBIND_F8E5M2FNUZ: return 13;
    case JAXBIND_F8E8M0FNU: return 14;
    default: return 2;
  }
}

// Describes an array. Shared with the function, which may wrongly keep it beyond the call.
struct Loan : dlpack::Tensor {
  Loan(const jaxbind_array& array, int32_t gpu) : sizes(2 * array.ndim) {
    int64_t* steps = sizes.data() + array.ndim;
    for (int64_t axis = array.ndim - 1, step = 1; axis >= 0; step *= array.shape[axis--]) {
      sizes[axis] = array.shape[axis];
      steps[axis] = step;
    }
    const auto width = static_cast<uint8_t>(8 * item_size(array.dtype));
    static_cast<dlpack::Tensor&>(*this) = {
        array.data, gpu < 0 ? dlpack::kHost : dlpack::kCuda, gpu < 0 ? 0 : gpu, array.ndim,
        dlpack_kind(array.dtype), width, 1, sizes.data(), steps, 0, nullptr,
        [](dlpack::Tensor* tensor) { static_cast<Loan*>(tensor)->leave(); }};
  }

  // True for the last holder.
  bool leave() {
    if (--holders > 0) return false;
    delete this;
    return true;
  }

  SmallArray<int64_t> sizes;  // the shape, then the strides
  std::atomic<int> holders{2};
};

class Arguments {
 public:
  Arguments(const tvm::Runtime& runtime, size_t capacity)
      : runtime_(runtime), values_(capacity), loans_(capacity) {}
  ~Arguments() { take_back(); }

  void add_tensor(const jaxbind_array& array, int32_t gpu) {
    auto loan = std::make_unique<Loan>(array, gpu);
    void* object = nullptr;
    if (runtime_.wrap_tensor(loan.get(), 0, 0, &object) != 0)
      throw std::runtime_error("TVM-FFI refused a tensor");
    add(tvm::kTensor, loan.release()).pointer = object;
  }

  void add_kwarg(const jaxbind_array* value) {
    if (!value) {
      add(tvm::kNone);
    } else if (value->dtype == JAXBIND_STRING) {
      add(tvm::kCString).pointer = value->data;
    } else if (value->ndim > 0 || value->dtype == JAXBIND_C128) {
      add_tensor(*value, -1);
    } else if (value->dtype == JAXBIND_F64) {
      add(tvm::kFloat).real = *static_cast<const double*>(value->data);
    } else if (value->dtype == JAXBIND_BOOL) {
      add(tvm::kBool).integer = *static_cast<const uint8_t*>(value->data);
    } else {
      add(tvm::kInt).integer = *static_cast<const int64_t*>(value->data);
    }
  }

  bool pass_to(void* function) {
    tvm::Value result{};
    if (runtime_.call(function, values_.data(), count_, &result) != 0) return false;
    if (result.tag >= tvm::kFirstCountedTag) runtime_.drop(result.pointer);
    return true;
  }

  // False if the function still holds a tensor.
  bool take_back() {
    bool all = true;
    while (count_ > 0) {
      if (!loans_[--count_]) continue;
      runtime_.drop(values_[count_].pointer);
      all &= loans_[count_]->leave();
    }
    return all;
  }

 private:
  tvm::Value& add(tvm::Tag tag, Loan* loan = nullptr) {
    loans_[count_] = loan;
    return values_[count_++] = {tag, 0, {0}};
  }

  const tvm::Runtime& runtime_;
  SmallArray<tvm::Value> values_;
  SmallArray<Loan*> loans_;
  int32_t count_ = 0;
};

template <typename Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function)
    throw std::runtime_error(std::string("libtvm_ffi lacks ") + name + ". Upgrade apache-tvm-ffi.");
}

class TvmKernel final : public CallKernel {
 public:
  TvmKernel(KernelTraits kernel_traits, NativeSignature signature, void* library, void* function,
            std::shared_ptr<void> owner, std::vector<std::string> kwarg_order)
      : CallKernel(std::move(kernel_traits), std::move(signature)), function_(function),
        owner_(std::move(owner)), kwarg_order_(std::move(kwarg_order)) {
    find(library, "TVMFFIFunctionCall", runtime_.call);
    find(library, "TVMFFITensorFromDLPack", runtime_.wrap_tensor);
    find(library, "TVMFFIObjectDecRef", runtime_.drop);
    find(library, "TVMFFIErrorMoveFromRaised", runtime_.take_error);
    find(library, "TVMFFIEnvSetStream", runtime_.swap_stream);
  }

 private:
  int enter(jaxbind_call* call) override {
    Arguments arguments(runtime_, call->n_args + call->n_out + kwarg_order_.size());
    for (int32_t i = 0; i < call->n_args; ++i) arguments.add_tensor(call->args[i], call->device);
    for (int32_t i = 0; i < call->n_out; ++i) arguments.add_tensor(call->out[i], call->device);
    for (const std::string& name : kwarg_order_)
      arguments.add_kwarg(jaxbind_kwarg_array(call, name.c_str()));

    const bool on_gpu = call->device >= 0;
    void* previous = nullptr;
    if (on_gpu) runtime_.swap_stream(dlpack::kCuda, call->device, call->stream, &previous);
    const int status = arguments.pass_to(function_) ? 0 : jaxbind_fail(call, take_error().c_str());
    if (on_gpu) runtime_.swap_stream(dlpack::kCuda, call->device, previous, nullptr);
    if (arguments.take_back() || status != 0) return status;
    return jaxbind_fail(call, "it kept a tensor, whose memory dies with the call. Keep a copy.");
  }

  std::string take_error() const {
    tvm::Error* error = nullptr;
    runtime_.take_error(&error);
    if (!error) return "TVM-FFI gave no reason";
    const std::string text = std::string(error->kind.start, error->kind.length) + ": " +
                             std::string(error->message.start, error->message.length);
    runtime_.drop(error);
    return text;
  }

  tvm::Runtime runtime_;
  void* const function_;
  const std::shared_ptr<void> owner_;
  const std::vector<std::string> kwarg_order_;
};

}  // namespace

std::shared_ptr<Kernel> tvm_kernel(KernelTraits traits, NativeSignature signature, void* runtime,
                                   void* function, std::shared_ptr<void> owner,
                                   std::vector<std::string> kwarg_order) {
  return std::make_shared<TvmKernel>(std::move(traits), std::move(signature), runtime, function,
                                     std::move(owner), std::move(kwarg_order));
}

}  // namespace jaxbind
