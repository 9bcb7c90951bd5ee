// Lets any thread see Ctrl-C, which Python reports to its main thread alone.
#pragma once

#include <cstdint>

namespace jaxbind {

// How many SIGINTs have been seen. The first call must come while Python's own handler is set.
// That handler still gets them all.
uint64_t count_interrupts();

}  // namespace jaxbind
