/* What the kernels of derivatives need beyond those of routines. */
#include "arrays.h"

INLINE const jaxbind_array* seed(const jaxbind_call* call, int i) {
  return i < call->n_seeds ? &call->args[call->n_primals + call->n_results + i] : 0;
}

/* A copy of `start`, or zeros. Enzyme writes into its seeds. */
static void* temporary(State* state, Slot slot, const jaxbind_array* start) {
  if (state->failed || (start && !fits(state, slot, start))) return 0;
  void* own = allocate(state, slot, state->count * elements(slot));
  if (start) copy_in(state, slot, own, start);
  return own;
}

INLINE void fill_with_ones(State* state, Slot slot, void* own) {
  for (int64_t i = 0; own && i < state->count; ++i) {
    if (slot.dtype == JAXBIND_F32) ((float*)own)[i] = 1;
    else ((double*)own)[i] = 1;
  }
}

INLINE void clear(const jaxbind_array* array) {
  const uint8_t zero = 0;
  for (int64_t i = 0; i < jaxbind_size(array); ++i)
    convert_one(array->data, array->dtype, i, &zero, JAXBIND_U8, 0);
}

RARE void give(State* state, Slot slot, void* own, const jaxbind_array* array) {
  if (fits(state, slot, array)) store(state, slot, own, array);
}
