#include "python/other_kernels/specialised_kernel.h"

#include <atomic>
#include <utility>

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
  SpecialisedKernel(KernelTraits kernel_traits, NativeSignature signature, PyObject* specialiser)
      : CallKernel(std::move(kernel_traits), std::move(signature)),
        specialiser_(share(specialiser)) {}

  ~SpecialisedKernel() override {
    for (const Specialisation* each = latest_; each;) delete std::exchange(each, each->earlier);
  }

 private:
  int enter(jaxbind_call* call) override {
    const Specialisation* found = latest_;
    while (found && !found->serves(*call)) found = found->earlier;
    const Function function = found ? found->function : add(call);
    if (!function) return 1;
    const int status = function(call);
    if (status != 0) {
      const InPython python;
      ask("explain", call);
    }
    return status;
  }

  // Null, with the call failed, if Python raises.
  Ref ask(const char* method, jaxbind_call* call) const {
    Ref answer(PyObject_CallMethod(specialiser_.get(), method, "N", PyLong_FromVoidPtr(call)));
    if (!answer) jaxbind_fail(call, take_error().c_str());
    return answer;
  }

  Function add(jaxbind_call* call) {
    const InPython python;
    const Ref address = ask("__call__", call);
    const auto function =
        reinterpret_cast<Function>(address ? PyLong_AsVoidPtr(address.get()) : nullptr);
    if (!function) return nullptr;
    auto* added = new Specialisation{call->n_args, {}, function, latest_};
    for (int32_t i = 0; i < call->n_args + call->n_out; ++i)
      added->types.emplace_back(call->args[i].dtype, call->args[i].ndim);
    while (!latest_.compare_exchange_weak(added->earlier, added)) {}
    return function;
  }

  const SharedRef specialiser_;
  std::atomic<const Specialisation*> latest_{nullptr};  // a list that only grows, so needs no lock
};

}  // namespace

std::shared_ptr<Kernel> specialised_kernel(KernelTraits traits, NativeSignature signature,
                                           PyObject* specialiser) {
  return std::make_shared<SpecialisedKernel>(std::move(traits), std::move(signature), specialiser);
}

}  // namespace jaxbind
