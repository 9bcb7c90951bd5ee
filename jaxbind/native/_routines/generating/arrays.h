/* What the generated kernels of routines share: checks, conversions and scratch memory. */
#include <jaxbind/kernel.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define INLINE static inline __attribute__((always_inline))
#define RARE static __attribute__((noinline, cold, unused))

/* How a buffer relates to the routine's array. Fortran's is the transpose of one in C order. */
typedef enum { AS_IS, TRANSPOSED, REVERSED /* its shape lists the extents backwards */ } Order;

typedef union Block {
  union Block* next;
  _Alignas(16) char header[16];
} Block;

typedef struct {
  jaxbind_call* call;
  Order order;
  int is_scalar; /* the routine takes numbers, and is called for each of `count` elements */
  int64_t count;
  int failed;
  Block* blocks;
} State;

typedef struct {
  const char* name;
  int32_t dtype;
  size_t item_size;
  int rank;
  const int64_t* extents;
} Variable;

typedef struct {
  const int64_t* values;
  void** pointers;
  int64_t count;
} Job;

const char* jaxbind_guard(void (*work)(void*), void* job); /* see guard.c */

/* Returns why `work` stopped, or NULL. In Python, a kwarg has the address of the supervisor's
 * record of the routine. A bundle has only the guard. */
INLINE const char* run_guarded(const jaxbind_call* call, void (*work)(void*), void* job) {
  typedef const char* Run(void* caller, void (*work)(void*), void* job);
  const jaxbind_array* address = jaxbind_kwarg_array(call, "jaxbind_caller");
  if (!address) return jaxbind_guard(work, job);
  Run** const caller = (Run**)(intptr_t)*(const int64_t*)address->data;
  return (*caller)(caller, work, job);
}

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t quotient(int64_t a, int64_t b) { return b ? a / b : -1; }

/* -1, which is no extent, if the power overflows. */
INLINE int64_t raised(int64_t base, int64_t exponent) {
  if (base == 1 || base == -1) return exponent % 2 ? base : 1;
  if (base == 0 || exponent < 0) return exponent == 0;
  int64_t result = 1;
  while (exponent--)
    if (__builtin_mul_overflow(result, base, &result)) return -1;
  return result;
}

RARE void report(jaxbind_call* call, const char* format, ...) {
  char message[300];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  jaxbind_fail(call, message);
}

#define fail(state, ...) \
  ((state)->failed ? 1 : (report((state)->call, __VA_ARGS__), (state)->failed = 1))

INLINE void release(State* state) {
  for (Block* next; state->blocks; state->blocks = next) {
    next = state->blocks->next;
    free(state->blocks);
  }
}

INLINE int begin(State* state, int n_args, int n_out) {
  const jaxbind_call* call = state->call;
  if (call->n_args != n_args || call->n_out != n_out)
    return !fail(state, "the routine takes %d arrays and returns %d", n_args, n_out);
  if (state->is_scalar) state->count = jaxbind_size(&call->args[0]);
  return 1;
}

INLINE int64_t extent(const State* state, const jaxbind_array* array, int dim) {
  if (dim >= array->ndim) return 0;
  return array->shape[state->order == REVERSED ? array->ndim - 1 - dim : dim];
}

INLINE int64_t keyword(State* state, const char* name) {
  const jaxbind_array* value = jaxbind_kwarg_array(state->call, name);
  if (value && value->dtype == JAXBIND_I64) return *(const int64_t*)value->data;
  if (value && value->dtype == JAXBIND_BOOL) return *(const uint8_t*)value->data;
  return !fail(state, "the keyword %s must be an integer", name);
}

INLINE int64_t character(State* state, const char* name) {
  const jaxbind_array* value = jaxbind_kwarg_array(state->call, name);
  return value && value->dtype == JAXBIND_STRING ? *(const char*)value->data : keyword(state, name);
}

INLINE int is_named(const jaxbind_call* call, const char* name, const char* constant) {
  const jaxbind_array* value = jaxbind_kwarg_array(call, name);
  return value && value->dtype == JAXBIND_STRING && strcmp(value->data, constant) == 0;
}

INLINE int64_t elements(Variable var) {
  int64_t count = 1;
  for (int dim = 0; dim < var.rank; ++dim) count *= var.extents[dim];
  return count;
}

INLINE int fits(State* state, Variable var, const jaxbind_array* array) {
  int is_same = state->is_scalar ? jaxbind_size(array) == state->count : array->ndim == var.rank;
  for (int dim = 0; dim < var.rank; ++dim) is_same &= extent(state, array, dim) == var.extents[dim];
  if (!is_same) fail(state, "the shape of %s is not that of its extents", var.name);
  return !state->failed;
}

INLINE void* allocate(State* state, Variable var, int64_t count) {
  size_t bytes;
  const int is_possible = count >= 0 && !__builtin_mul_overflow(count, var.item_size, &bytes);
  Block* block = is_possible ? calloc(1, sizeof(Block) + bytes) : 0;
  if (!block) return fail(state, "there is no memory for %s", var.name), (void*)0;
  block->next = state->blocks;
  state->blocks = block;
  return block + 1;
}

#define EACH_INTEGER(DO)                                                                  \
  DO(JAXBIND_I8, int8_t) DO(JAXBIND_I16, int16_t) DO(JAXBIND_I32, int32_t)                \
  DO(JAXBIND_I64, int64_t) DO(JAXBIND_U8, uint8_t) DO(JAXBIND_U16, uint16_t)              \
  DO(JAXBIND_U32, uint32_t) DO(JAXBIND_U64, uint64_t)
#define EACH_INEXACT(DO)                                                                  \
  DO(JAXBIND_F32, float) DO(JAXBIND_F64, double) DO(JAXBIND_C64, float _Complex)          \
  DO(JAXBIND_C128, double _Complex)

static inline float widened(uint16_t half, int32_t dtype) {
  const int is_finite = (half & 0x7C00) != 0x7C00;
  uint32_t bits = (uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7FFF) << 13;
  bits = dtype == JAXBIND_BF16 ? (uint32_t)half << 16 : is_finite ? bits : bits | 0x7F800000;
  float value;
  memcpy(&value, &bits, sizeof value);
  return dtype == JAXBIND_BF16 ? value : value * 0x1p112f; /* the exponents' biases differ */
}

/* False if the value does not fit. */
static inline int convert_one(void* to, int32_t to_type, int64_t j, const void* from,
                              int32_t from_type, int64_t i) {
  __int128 whole = 0;
  double _Complex value;
  int is_whole = 0;
  switch (from_type) {
#define READ(code, T) case code: whole = ((const T*)from)[i], value = (double)((const T*)from)[i], is_whole = 1; break;
    EACH_INTEGER(READ) READ(JAXBIND_BOOL, uint8_t)
#undef READ
#define READ(code, T) case code: value = ((const T*)from)[i]; break;
    EACH_INEXACT(READ)
    case JAXBIND_F16:
    case JAXBIND_BF16: value = widened(((const uint16_t*)from)[i], from_type); break;
    default: return 0;
  }
  switch (to_type) {
#define WRITE(code, T) case code: return is_whole && (((T*)to)[j] = (T)whole) == whole;
    EACH_INTEGER(WRITE)
#undef WRITE
#define WRITE(code, T) case code: ((T*)to)[j] = (T)value; return 1;
    EACH_INEXACT(WRITE)
    case JAXBIND_BOOL: ((uint8_t*)to)[j] = whole != 0; return is_whole;
    default: return 0;
  }
}

/* Between a buffer and the routine's own array, in either direction. */
static __attribute__((noinline, unused)) int convert(const jaxbind_array* array, void* own,
                                                     int32_t dtype, int transposes, int is_store) {
  void *to = is_store ? array->data : own, *from = is_store ? own : array->data;
  const int32_t to_type = is_store ? array->dtype : dtype, from_type = is_store ? dtype : array->dtype;
  const int64_t count = jaxbind_size(array);
  if (!transposes && to_type == JAXBIND_F64 && from_type == JAXBIND_F32) {
    for (int64_t i = 0; i < count; ++i) ((double*)to)[i] = ((const float*)from)[i];
  } else if (!transposes && to_type == JAXBIND_F32 && from_type == JAXBIND_F64) {
    for (int64_t i = 0; i < count; ++i) ((float*)to)[i] = (float)((const double*)from)[i];
  } else {
    for (int64_t i = 0; i < count; ++i) {
      int64_t place = transposes ? 0 : i, rest = i;
      for (int dim = transposes ? array->ndim : 0; dim-- > 0; rest /= array->shape[dim])
        place = place * array->shape[dim] + rest % array->shape[dim];
      if (!convert_one(to, to_type, is_store ? i : place, from, from_type, is_store ? place : i))
        return 0;
    }
  }
  return 1;
}

INLINE int transposes(const State* state, Variable var) {
  return state->order == TRANSPOSED && var.rank > 1;
}

INLINE int is_direct(const State* state, Variable var, const jaxbind_array* array) {
  return array->dtype == var.dtype && !transposes(state, var);
}

INLINE void copy_in(State* state, Variable var, void* own, const jaxbind_array* array) {
  if (!own || own == array->data) return;
  if (is_direct(state, var, array))
    memcpy(own, array->data, (size_t)jaxbind_size(array) * var.item_size);
  else if (!convert(array, own, var.dtype, transposes(state, var), 0))
    fail(state, "a value of %s does not fit the type that the routine declares", var.name);
}

INLINE void* read_only(State* state, Variable var, const jaxbind_array* array, int may_alias) {
  if (!fits(state, var, array)) return 0;
  int is_overwritten = 0; /* the same array may also be one that is updated in place */
  for (int i = 0; may_alias && i < state->call->n_out; ++i)
    is_overwritten |= state->call->out[i].data == array->data;
  if (is_direct(state, var, array) && !is_overwritten) return array->data;
  void* own = allocate(state, var, jaxbind_size(array));
  copy_in(state, var, own, array);
  return own;
}

INLINE void* scratch(State* state, Variable var) {
  return state->failed ? 0 : allocate(state, var, elements(var));
}

/* An output starts as `start`, or as zeros, so that no result depends on what memory held. */
INLINE void* writable(State* state, Variable var, const jaxbind_array* array,
                      const jaxbind_array* start, int clears) {
  if (!fits(state, var, array) || (start && !fits(state, var, start))) return 0;
  const int64_t count = jaxbind_size(array);
  void* own = is_direct(state, var, array) ? array->data : allocate(state, var, count);
  if (start)
    copy_in(state, var, own, start);
  else if (clears && own == array->data && count)
    memset(own, 0, (size_t)count * var.item_size);
  return own;
}

INLINE void store(State* state, Variable var, void* own, const jaxbind_array* array) {
  if (own != array->data && !convert(array, own, var.dtype, transposes(state, var), 1))
    fail(state, "a value of %s does not fit the result's dtype: turn jax_enable_x64 on", var.name);
}
