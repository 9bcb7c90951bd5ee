// What becomes of a row whose kernel has failed.
#pragma once

#include <string>
#include <vector>

#include "core/kernel.h"
#include "core/rows/rows.h"

namespace jaxbind {

// A new line for an error message, as in "This was row 3 of 5." Empty if there is no batch.
std::string row_line(int64_t row, const std::vector<int64_t>& batch_shape);

// Call this while an exception from the current row is being handled. It throws that again, with the
// row named, unless the kernel gives NaN for a failure. Then `rows` is ready to go on.
void handle_failure(const Kernel& kernel, Rows& rows);

}  // namespace jaxbind
