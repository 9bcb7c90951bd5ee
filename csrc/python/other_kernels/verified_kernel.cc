#include "python/other_kernels/verified_kernel.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

#include "python/interpreter.h"

namespace jaxbind {
namespace {

struct Approval {
  std::vector<std::vector<int64_t>> shapes;  // of the op's arguments
  const Approval* earlier;

  bool covers(const jaxbind_call& call) const {
    for (size_t i = 0; i < shapes.size(); ++i) {
      const jaxbind_array& array = call.args[i];
      if (!std::equal(shapes[i].begin(), shapes[i].end(), array.shape, array.shape + array.ndim))
        return false;
    }
    return true;
  }
};

// A call whose message is held back, since it may be tried again.
struct Attempt : jaxbind_call {
  explicit Attempt(const jaxbind_call& call) : jaxbind_call(call) {
    fail = [](jaxbind_call* self, const char* text) {
      std::string& held = static_cast<Attempt*>(self)->message;
      held.append(held.empty() ? "" : " ").append(text);
      return 1;
    };
  }

  std::string message;
};

class VerifiedKernel final : public CallKernel {
 public:
  VerifiedKernel(KernelTraits kernel_traits, const NativeSignature& signature, Function function,
                 PyObject* verifier)
      : CallKernel(std::move(kernel_traits), signature), function_(function),
        n_shapes_(signature.elementwise ? 0 : signature.n_primals), verifier_(share(verifier)) {}

  ~VerifiedKernel() override {
    for (const Approval* each = latest_; each;) delete std::exchange(each, each->earlier);
  }

 private:
  int enter(jaxbind_call* call) override {
    const Approval* found = latest_;
    while (found && !found->covers(*call)) found = found->earlier;
    if (!found && ask(call)) approve(*call);
    Attempt attempt(*call);
    const int status = function_(&attempt);
    if (status == kVerifyAgain) {
      ask(call);
      return function_(call);
    }
    return attempt.message.empty() ? status : jaxbind_fail(call, attempt.message.c_str());
  }

  bool ask(jaxbind_call* call) {
    const InPython python;
    const Ref answer(PyObject_CallFunction(verifier_.get(), "N", PyLong_FromVoidPtr(call)));
    if (!answer) throw WholeMessage("raised " + take_error());
    if (!PyBool_Check(answer.get())) throw WholeMessage(text_of(answer.get()));
    return answer.get() == Py_True;
  }

  void approve(const jaxbind_call& call) {
    auto* added = new Approval{{}, latest_};
    for (const jaxbind_array* array = call.args; array < call.args + n_shapes_; ++array)
      added->shapes.emplace_back(array->shape, array->shape + array->ndim);
    while (!latest_.compare_exchange_weak(added->earlier, added)) {}
  }

  const Function function_;
  const int32_t n_shapes_;  // the runs of an elementwise op have any length
  const SharedRef verifier_;
  std::atomic<const Approval*> latest_{nullptr};  // a list that only grows, so needs no lock
};

}  // namespace

std::shared_ptr<Kernel> verified_kernel(KernelTraits traits, NativeSignature signature,
                                        CallKernel::Function function, PyObject* verifier) {
  return std::make_shared<VerifiedKernel>(std::move(traits), signature, function, verifier);
}

}  // namespace jaxbind
