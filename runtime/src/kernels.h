// Loads a bundle's libraries, and makes the engine's kernels of them.
#pragma once

#include <memory>
#include <vector>

#include "bundle/bundle.h"
#include "core/kernel.h"

namespace jaxbind::runtime {

// In the manifest's order.
std::vector<std::shared_ptr<Kernel>> load_kernels(const Bundle& bundle);

}  // namespace jaxbind::runtime
