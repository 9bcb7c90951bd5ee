// A bundle's contents, read and checked. docs/bundle-format.md describes them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bundle/archive.h"
#include "bundle/array_spec.h"
#include "core/native_kernel.h"

namespace jaxbind::runtime {

struct KernelSpec {
  std::string op, role, library, symbol;
  std::optional<bool> thread_safe;
  std::vector<bool> needed;
  NativeSignature signature;
};

struct Bundle {
  std::vector<ArraySpec> inputs, outputs;
  std::string program;
  std::vector<KernelSpec> kernels;
  std::map<std::string, std::string> libraries;  // each one's bytes, by its name
};

// Runs none of the bundle's code.
Bundle read_bundle(const Archive& archive);

}  // namespace jaxbind::runtime
