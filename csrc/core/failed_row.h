// What becomes of a row whose kernel has failed.
#pragma once

#include <string>
#include <vector>

#include "core/rows.h"

namespace jaxbind {

// The end of an error message: which row it is, and the first elements of its operands.
std::string describe_row(Rows& rows, const std::vector<std::string>& names);

// NaN in every float of the row's outputs, and 0 in the other types.
void fill_with_nan(Rows& rows);

}  // namespace jaxbind
