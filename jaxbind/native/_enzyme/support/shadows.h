/* What the kernels of derivatives need beyond those of routines. */
#include "arrays.h"

INLINE const jaxbind_array* seed(const jaxbind_call* call, int i) {
  return i < call->n_seeds ? &call->args[call->n_primals + call->n_results + i] : 0;
}

/* A copy of `start`, or zeros. Enzyme writes into its seeds. */
static void* temporary(State* state, Variable var, const jaxbind_array* start) {
  if (state->failed || (start && !fits(state, var, start))) return 0;
  void* own = allocate(state, var, state->count * elements(var));
  if (start) copy_in(state, var, own, start);
  return own;
}

INLINE void fill_with_ones(State* state, Variable var, void* own) {
  for (int64_t i = 0; own && i < state->count; ++i) {
    if (var.dtype == JAXBIND_F32) ((float*)own)[i] = 1;
    else ((double*)own)[i] = 1;
  }
}

INLINE void clear(const jaxbind_array* array) {
  const uint8_t zero = 0;
  for (int64_t i = 0; i < jaxbind_size(array); ++i)
    convert_one(array->data, array->dtype, i, &zero, JAXBIND_U8, 0);
}

RARE void give(State* state, Variable var, void* own, const jaxbind_array* array) {
  if (fits(state, var, array)) store(state, var, own, array);
}

/* These are in memory.c. generation.py redirects malloc, realloc and calloc to the three below. */
void *jaxbind_memory_take(size_t bytes), *jaxbind_memory_grow(void* memory, size_t bytes);
void jaxbind_memory_collect(void);
void __wrap___assert_fail(const char* claim, const char* file, unsigned line); /* see guard.c */

#define HIDDEN __attribute__((visibility("hidden")))

/* Generated code does not test for null, so a failed allocation ends the call here. */
static void* checked(void* memory) {
  if (!memory) __wrap___assert_fail("there is memory for the derivative", "tape", 0);
  return memory;
}

HIDDEN void* jaxbind_malloc(size_t bytes) { return checked(jaxbind_memory_take(bytes)); }

HIDDEN void* jaxbind_realloc(void* memory, size_t bytes) {
  return checked(jaxbind_memory_grow(memory, bytes));
}

HIDDEN void* jaxbind_calloc(size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
  return memset(jaxbind_malloc(bytes), 0, bytes);
}

INLINE void finish(State* state) {
  jaxbind_memory_collect();
  release(state);
}
