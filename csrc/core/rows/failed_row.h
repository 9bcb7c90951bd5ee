// What becomes of a row whose kernel has failed.
#pragma once

#include <string>
#include <vector>

#include "core/rows/rows.h"

namespace jaxbind {

// A new line for an error message, as in "This was row 3 of 5." Empty if there is no batch.
std::string row_line(int64_t row, const std::vector<int64_t>& batch_shape);

// The end of an error message: which row it is, and the first elements of its operands.
std::string describe_row(Rows& rows, const std::vector<std::string>& names);

// NaN in every float of the row's outputs, and 0 in the other types.
void fill_with_nan(Rows& rows);

}  // namespace jaxbind
