// Whether this machine can run a bundle's kernels.
#pragma once

#include <string>
#include <vector>

namespace jaxbind::runtime {

// Both throw a Failure with the status JAXBIND_UNSUPPORTED.
void check_target(const std::string& target);
void check_cpu_features(const std::vector<std::string>& needed);

}  // namespace jaxbind::runtime
