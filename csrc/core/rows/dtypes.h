// What the engine knows about element types. The codes of jaxbind/kernel.h are XLA's own.
#pragma once

#include <cstddef>
#include <cstdint>

namespace jaxbind {

// Throws for a code that is not an array type of 8 bits or more.
size_t item_size(int32_t dtype);

// Real numbers in one element: 2 for complex, 1 for floats, 0 for what has no derivative.
size_t real_components(int32_t dtype);

// The type of the buffer that receives a sum of rows: float32 for the narrower floats.
int32_t sum_dtype(int32_t dtype);

// Adds `count` real components to `sums`.
void accumulate(int32_t dtype, const void* values, double* sums, size_t count);

// Rounds `count` real components into a buffer of type sum_dtype(dtype).
void store_sums(int32_t dtype, const double* sums, void* values, size_t count);

}  // namespace jaxbind
