#include "python/specialised_kernel.h"

#include <atomic>

#include "python/interpreter.h"

namespace jaxbind {
namespace {

struct Specialisation {
  int32_t n_args;
  std::vector<std::pair<int32_t, int32_t>> types;  // dtype and rank of the arguments, then outputs
  CallKernel::Function function;
  const Specialisation* earlier;

  bool serves(const jaxbind_call& call) const {
    if (call.n_args != n_args || static_cast<size_t>(n_args + call.n_out) != types.size())
      return false;
    for (size_t i = 0; i < types.size(); ++i)  // the outputs follow the arguments in memory
      if (types[i] != std::pair(call.args[i].dtype, call.args[i].ndim)) return false;
    return true;
  }
};

class SpecialisedKernel final : public CallKernel {
 public:
  SpecialisedKernel(KernelTraits kernel_traits, NativeSignature signature, PyObject* specialise)
      : CallKernel(std::move(kernel_traits), std::move(signature)), specialise_(share(specialise)) {}

  ~SpecialisedKernel() override {
    for (const Specialisation* each = latest_; each;) delete std::exchange(each, each->earlier);
  }

 private:
  int enter(jaxbind_call* call) override {
    for (const Specialisation* each = latest_; each; each = each->earlier)
      if (each->serves(*call)) return each->function(call);
    const Function function = add(call);
    return function ? function(call) : 1;
  }

  // Null, with the call failed, if Python raises.
  Function add(jaxbind_call* call) {
    const InPython python;
    const Ref address(PyObject_CallFunction(specialise_.get(), "N", PyLong_FromVoidPtr(call)));
    const auto function =
        reinterpret_cast<Function>(address ? PyLong_AsVoidPtr(address.get()) : nullptr);
    if (!function) {
      jaxbind_fail(call, take_error().c_str());
      return nullptr;
    }
    auto* added = new Specialisation{call->n_args, {}, function, latest_};
    for (int32_t i = 0; i < call->n_args + call->n_out; ++i)
      added->types.emplace_back(call->args[i].dtype, call->args[i].ndim);
    while (!latest_.compare_exchange_weak(added->earlier, added)) {}
    return function;
  }

  const SharedRef specialise_;
  std::atomic<const Specialisation*> latest_{nullptr};  // a list that only grows, so needs no lock
};

}  // namespace

std::shared_ptr<Kernel> specialised_kernel(KernelTraits traits, NativeSignature signature,
                                           PyObject* specialise) {
  return std::make_shared<SpecialisedKernel>(std::move(traits), std::move(signature), specialise);
}

}  // namespace jaxbind
