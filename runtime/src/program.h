// A compiled bundle, which any number of threads may run at once.
#pragma once

#include <vector>

#include "bundle/bundle.h"
#include "dispatch.h"
#include "pjrt/plugin.h"

namespace jaxbind::runtime {

class Program {
 public:
  Program(const Plugin& plugin, const Bundle& bundle);

  void run(const jaxbind_buffer* given_inputs, size_t n_inputs, const jaxbind_buffer* given_outputs,
           size_t n_outputs) const;

  const std::vector<ArraySpec> inputs, outputs;

 private:
  void compile(const std::string& code);
  void check_outputs() const;
  void create_context();
  Plugin::Owned<PJRT_Buffer> to_xla(const ArraySpec& spec, const void* data) const;

  const Plugin& plugin_;
  KernelTable kernels_;
  Plugin::Owned<PJRT_ExecuteContext> context_;
  Plugin::Owned<PJRT_LoadedExecutable> executable_;
};

}  // namespace jaxbind::runtime
