// The kernels of wave.c, as capsules of a Python module that exports no symbol for them.
#include <pybind11/pybind11.h>

#include "wave.c"

template <int (*kernel)(jaxbind_call*)>
static pybind11::capsule capsule(const char* name) {
  int (*hidden)(jaxbind_call*) = [](jaxbind_call* call) { return kernel(call); };
  return pybind11::capsule(reinterpret_cast<void*>(hidden), name);
}

PYBIND11_MODULE(wave_pybind11, module) {
  module.attr("wave") = capsule<wave>(nullptr);
  module.attr("wave_jvp") = capsule<wave_jvp>("jvp");
  module.attr("wave_vjp") = capsule<wave_vjp>("any name");
}
