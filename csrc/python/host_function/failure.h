// Turns the exception of a Python function into the error of its row. Needs the GIL.
#pragma once

#include <exception>
#include <string>

#include "core/rows/plan.h"

namespace jaxbind {

// Takes the current Python exception. _base/errors.py marks those that are no failure of the row.
std::exception_ptr take_failure(const Plan& plan);

// The message if the error is a RowFailure. Empty for any other error, and for none.
std::string row_failure_message(const std::exception_ptr& error);

// Ends the call with `message`, which follows the message of `earlier` if there is such an error.
[[noreturn]] void throw_after(const std::exception_ptr& earlier, const std::string& message);

}  // namespace jaxbind
