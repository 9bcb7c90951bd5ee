// The extension's Python bindings. jaxbind/_extension.pyi describes them.
#define JAXBIND_IMPORT_NUMPY
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/batch_loop.h"
#include "core/handler.h"
#include "core/native_kernel.h"
#include "core/rows/failed_row.h"
#include "core/threads/own_threads.h"
#include "cuda/cuda_handler.h"
#include "cuda/driver.h"
#include "python/eager_callable.h"
#include "python/host_function/python_kernel.h"
#include "python/interrupts.h"
#include "python/other_kernels/callback.h"
#include "python/other_kernels/device_kernel.h"
#include "python/other_kernels/specialised_kernel.h"
#include "python/other_kernels/tvm_kernel.h"
#include "python/other_kernels/ufunc_kernel.h"
#include "python/other_kernels/verified_kernel.h"
#include "python/python_embedder.h"

namespace jaxbind {
namespace {

namespace py = pybind11;
using KernelPtr = std::shared_ptr<Kernel>;
using Shape = std::vector<int64_t>;

NativeSignature native_signature(
    int32_t n_primals, int32_t n_results,
    const std::vector<std::tuple<std::string, int32_t, Shape, py::bytes>>& kwargs,
    std::vector<Shape> batch_axes, bool elementwise) {
  NativeSignature signature{n_primals, n_results, {}, std::move(batch_axes), elementwise};
  for (const auto& [name, dtype, shape, bytes] : kwargs)
    signature.kwargs.push_back({name, dtype, shape, bytes});
  return signature;
}

void bind_native_kernels(py::module_& module) {
  py::class_<NativeSignature>(module, "NativeSignature").def(py::init(&native_signature));
  module.def("native_kernel", [](KernelTraits traits, NativeSignature signature, uintptr_t address,
                                 py::handle owner) {
    return KernelPtr(std::make_shared<NativeKernel>(
        std::move(traits), reinterpret_cast<NativeKernel::Function>(address), std::move(signature),
        share(owner.ptr())));
  });
  module.def("specialised_kernel",
             [](KernelTraits traits, NativeSignature signature, py::handle specialise) {
               return specialised_kernel(std::move(traits), std::move(signature), specialise.ptr());
             });
  module.def("verified_kernel", [](KernelTraits traits, NativeSignature signature, uintptr_t address,
                                   py::handle verifier) {
    return verified_kernel(std::move(traits), std::move(signature),
                           reinterpret_cast<CallKernel::Function>(address), verifier.ptr());
  });
  using Indices = std::vector<size_t>;
  py::class_<Callback>(module, "Callback")
      .def(py::init([](std::string subject, uintptr_t function, size_t n_parameters, Indices args,
                       Indices out, Indices keywords, py::handle build) {
        return std::make_unique<Callback>(std::move(subject), reinterpret_cast<void*>(function),
                                          CallbackRoute{n_parameters, args, out, keywords},
                                          build.ptr());
      }))
      .def_property_readonly("address", [](Callback& callback) {
        return reinterpret_cast<uintptr_t>(static_cast<CallbackEntry*>(&callback));
      });
  module.def("tvm_kernel", [](KernelTraits traits, NativeSignature signature, uintptr_t runtime,
                              uintptr_t function, py::handle owner, std::vector<std::string> order) {
    return tvm_kernel(std::move(traits), std::move(signature), reinterpret_cast<void*>(runtime),
                      reinterpret_cast<void*>(function), share(owner.ptr()), std::move(order));
  });
}

void invoke(Kernel& kernel, const Shape& layout, size_t n_args,
            const std::vector<std::pair<int32_t, py::object>>& arrays, bool with_label,
            std::string outer_row_line) {
  std::vector<BufferType> types;
  std::vector<void*> buffers;
  for (const auto& [dtype, object] : arrays) {
    auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
    if (!PyArray_Check(object.ptr()) || !PyArray_ISCARRAY_RO(array) ||
        (types.size() >= n_args && !PyArray_ISWRITEABLE(array)))
      throw py::type_error("expected C-contiguous NumPy arrays, and writeable outputs");
    types.push_back({dtype, {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)}});
    buffers.push_back(PyArray_DATA(array));
  }
  Plan plan(layout, types, n_args);
  plan.outer_row_line = std::move(outer_row_line);
  const py::gil_scoped_release released;
  try {
    OwnThreads threads;
    run_rows(kernel, plan, buffers.data(), &threads);
    threads.wait();
  } catch (const std::exception& failure) {
    throw std::runtime_error((with_label ? kernel.traits.label + " " : "") + failure.what());
  }
}

KernelTraits kernel_traits(std::string label, std::vector<std::shared_ptr<Lock>> locks,
                           bool parallel_rows, std::vector<bool> needed, std::string remedy,
                           bool on_device, std::vector<size_t> seed_starts,
                           std::string stall_warning, const py::object& on_failure,
                           std::vector<std::string> operand_names,
                           std::shared_ptr<Counters> counters, bool waits_for_program) {
  KernelTraits traits{std::move(label), std::move(locks), parallel_rows, std::move(needed),
                      std::move(remedy), on_device, std::move(seed_starts),
                      std::move(stall_warning), nullptr, std::move(operand_names),
                      std::move(counters), waits_for_program};
  if (on_failure.is_none()) return traits;
  const std::shared_ptr<PyObject> callback = share(on_failure.ptr());
  traits.on_failure = [callback](int64_t row, const std::string& message) {
    const InPython in_python;
    checked(PyObject_CallFunction(callback.get(), "Ls", static_cast<long long>(row), message.c_str()));
  };
  return traits;
}

void bind_counters(py::module_& module) {
  const auto reader = [](std::atomic<int64_t> Counters::*field) {
    return [field](const Counters& counters) { return (counters.*field).load(); };
  };
  py::class_<Counters, std::shared_ptr<Counters>>(module, "Counters")
      .def(py::init<>())
      .def_property_readonly("queued", reader(&Counters::queued))
      .def_property_readonly("finished", reader(&Counters::finished))
      .def_property_readonly("dropped", reader(&Counters::dropped))
      .def_property_readonly("failures", reader(&Counters::failures))
      .def_property_readonly("batch_start", reader(&Counters::batch_start))
      .def_property_readonly("seconds", [](const Counters& counters) {
        return 1e-9 * static_cast<double>(counters.nanoseconds);
      })
      .def("queue", &Counters::queue)
      .def("drop", [](Counters& counters, int64_t rows) { counters.dropped += rows; })
      .def("finish", [](Counters& counters, int64_t rows, int64_t failures, double seconds) {
        counters.failures += failures;
        counters.nanoseconds += static_cast<int64_t>(1e9 * seconds);
        counters.finished += rows;
      });
  module.def("set_open_monitors", [](int count) { open_monitors = count; });
}

void bind_kernels(py::module_& module) {
  py::class_<Lock, std::shared_ptr<Lock>>(module, "Lock").def(py::init<>());
  py::class_<CallCounter, std::shared_ptr<CallCounter>>(module, "CallCounter")
      .def(py::init<>())
      .def_property_readonly("count", &CallCounter::read);
  py::class_<Kernel, KernelPtr>(module, "Kernel").def_readwrite("counter", &Kernel::counter);
  py::class_<std::weak_ptr<Kernel>>(module, "WeakKernel")
      .def(py::init<const KernelPtr&>())
      .def("get", [](const std::weak_ptr<Kernel>& weak) { return weak.lock(); });
  py::class_<KernelTraits>(module, "KernelTraits")
      .def(py::init(&kernel_traits), py::arg("label"),
           py::arg("locks") = std::vector<std::shared_ptr<Lock>>(),
           py::arg("parallel_rows") = false, py::arg("needed") = std::vector<bool>(),
           py::arg("unwritten_remedy") = "", py::arg("on_device") = false,
           py::arg("seed_starts") = std::vector<size_t>(), py::arg("stall_warning") = "",
           py::arg("on_failure") = py::none(),
           py::arg("operand_names") = std::vector<std::string>(),
           py::arg("counters") = py::none(), py::arg("waits_for_program") = false);
  py::enum_<Convention>(module, "Convention")
      .value("BUFFERS", Convention::kBuffers)
      .value("IN_PLACE", Convention::kInPlace)
      .value("RETURNS", Convention::kReturns)
      .value("JVP", Convention::kJvp)
      .value("VJP", Convention::kVjp);

  module.def("python_kernel", [](KernelTraits traits, Convention convention, py::handle function,
                                 py::handle extra, size_t n_primals, size_t copied_bytes) {
    const PythonOptions options{convention, n_primals, copied_bytes};
    return KernelPtr(
        std::make_shared<PythonKernel>(std::move(traits), options, function.ptr(), extra.ptr()));
  });
  module.def("copy_exact_results", [](py::handle results, py::handle outputs) {
    return copy_exact_results(results.ptr(), outputs.ptr());
  });
  module.def("ufunc_has_loop",
             [](py::handle ufunc, int loop) { return UfuncKernel::has_loop(ufunc.ptr(), loop); });
  module.def("ufunc_kernel", [](KernelTraits traits, py::handle ufunc, int loop) {
    return KernelPtr(std::make_shared<UfuncKernel>(std::move(traits), ufunc.ptr(), loop));
  });
  module.def("invoke", invoke, py::arg("kernel"), py::arg("layout"), py::arg("n_args"),
             py::arg("arrays"), py::arg("with_label") = true, py::arg("outer_row_line") = "");
  module.def("row_line", row_line);
}

void bind_cuda(py::module_& module) {
  module.def("cuda_handler", [] { return py::capsule(reinterpret_cast<void*>(cuda::handler)); });
  module.def("device_kernel", [](KernelTraits traits, py::handle function) {
    return KernelPtr(std::make_shared<DeviceKernel>(std::move(traits), function.ptr()));
  });
  module.def("cuda_order", [](uintptr_t first, uintptr_t then) {
    cuda::order(reinterpret_cast<cuda::Stream>(first), reinterpret_cast<cuda::Stream>(then));
  });
  module.def("cuda_copy", [](uintptr_t to, uintptr_t from, size_t bytes) {
    cuda::copy_on_device(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes,
                         cuda::default_stream());
  });
  module.def("cuda_dlpack", [](py::handle owner, uintptr_t data, int32_t device, uint8_t kind,
                               uint8_t bits, Shape shape) {
    Ref capsule = dlpack_capsule(owner.ptr(), reinterpret_cast<void*>(data), device, kind, bits,
                                 std::move(shape));
    return py::reinterpret_steal<py::object>(capsule.release());
  });
}

}  // namespace

// Nothing here relies on the GIL to guard it. Globals are set once, while jaxbind is imported.
PYBIND11_MODULE(_extension, module, py::mod_gil_not_used()) {
  if (PyArray_ImportNumPyAPI() < 0) throw py::error_already_set();
  bind_counters(module);
  bind_kernels(module);
  bind_native_kernels(module);
  bind_cuda(module);
  module.attr("EagerCallable") = py::handle(checked(make_eager_callable_type()).get());
  module.def("set_eager_trace",
             [](py::handle find, py::handle trace) { set_eager_trace(find.ptr(), trace.ptr()); });
  module.attr("ABI_VERSION") = JAXBIND_ABI_VERSION;
  module.def("host_handler", [] { return py::capsule(reinterpret_cast<void*>(host_handler)); });
  module.def("define_dtype", [](int32_t code, py::handle dtype) { define_dtype(code, dtype.ptr()); });
  module.def("set_kernel_finder", [](py::handle find) { set_kernel_finder(find.ptr()); });
  module.def("count_interrupts", count_interrupts);
  module.def("exit_met_a_call", exit_met_a_call);
  module.def("close", [] {
    if (!close_interpreter()) throw py::error_already_set();
  });
}

}  // namespace jaxbind
