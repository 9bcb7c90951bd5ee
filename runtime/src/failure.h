// The exception that becomes a status and a message at the C interface.
#pragma once

#include <stdexcept>
#include <string>

#include "jaxbind/runtime.h"

namespace jaxbind::runtime {

struct Failure : std::runtime_error {
  Failure(jaxbind_status code, const std::string& message)
      : std::runtime_error(message), status(code) {}
  const jaxbind_status status;
};

[[noreturn]] inline void corrupt(const std::string& reason) {
  throw Failure(JAXBIND_BAD_BUNDLE,
                "The bundle is corrupt: " + reason + ". Copy or export it again.");
}

}  // namespace jaxbind::runtime
