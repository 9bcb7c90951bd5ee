/* Runs generated derivatives. kernel.py describes a call in a Request, and passes.c serves it.
 *
 * A pass is one run of generated code, in forward or in reverse mode, on arrays of its own. */
#include "arrays.h"

/* One of the routine's variables. A position that it does not have is -1. */
typedef struct {
  Variable var;
  int input, output;    /* among the routine's inputs, and among its outputs */
  int argument, result; /* among those of them that have derivatives */
  int is_active;        /* the generated code takes shadows of it */
  int is_read_only;     /* LLVM has shown that the routine never writes to it */
} Operand;

/* The generated code's own copy of a global variable. globals.py writes these into the module. */
typedef struct {
  void* own;
  void* shadow;        /* NULL if the routine never writes to the variable */
  const void* initial; /* NULL for zeros */
  int64_t bytes;
} Global;

/* What the routine's library holds in that variable. Python fills these in. */
typedef struct {
  const void* value; /* NULL to use the initial value */
  int64_t bytes;
  const void* elements; /* those of an allocatable array, whose descriptor is `value` */
  int64_t element_bytes;
} Start;

/* One derivative that Enzyme has generated: see driver.py. */
typedef struct {
  void (**function)(const int64_t* v, void** p);
  const Global* globals;
} Generated;

typedef struct {
  State* state;
  const int64_t* v; /* see caller.py */
  int n_operands, n_strings, n_globals;
  const Operand* operands;
  const char* const* strings;
  const Start* starts;
  int order;
  Generated forward, reverse; /* a call in forward mode has no `reverse` */
  int (*has_failed)(State* state, void** p); /* tests the routine's statuses */
  int (*routine)(jaxbind_call* call); /* the routine's own kernel; a bundle has none */
  const char* globals_message; /* set if the values must be compared with the routine's */
  double epsilon;              /* of the narrowest float anywhere in the routine */
} Request;

/* Returns what a kernel does. See verified_kernel.h for kVerifyAgain. */
int jaxbind_differentiate(const Request* request);
enum { kVerifyAgain = 2 };

/* The rest is shared by passes.c and check.c. */

/* For each operand its elements, as the routine stores them, or NULL. */
typedef void** Arrays;

/* The values come first, then their shadows, in the order that driver.py describes. */
typedef struct {
  Arrays copies[4];
} Pass;

/* What the call was given: the first tangent of a second derivative, and the cotangent. */
typedef struct {
  Arrays tangent, cotangent;
} Seeds;

#define SHARED __attribute__((visibility("hidden")))
#define EACH_OPERAND(k) for (int k = 0; k < r->n_operands; ++k)
#define EACH_ELEMENT(i, k) for (int64_t i = 0, end = length(r, k); i < end; ++i)
#define EACH_ARGUMENT(k) EACH_OPERAND(k) if (r->operands[k].argument >= 0)
#define EACH_RESULT(k) EACH_OPERAND(k) if (r->operands[k].result >= 0 && r->operands[k].is_active)

INLINE int64_t length(const Request* r, int k) {
  const int is_end = r->operands[k].input >= 0 || r->operands[k].output >= 0;
  return elements(r->operands[k].var) * (is_end ? r->state->count : 1);
}

INLINE int is_single(const Request* r, int k) { return r->operands[k].var.dtype == JAXBIND_F32; }

INLINE double get(const Request* r, Arrays arrays, int k, int64_t i) {
  return is_single(r, k) ? ((const float*)arrays[k])[i] : ((const double*)arrays[k])[i];
}

INLINE void set(const Request* r, Arrays arrays, int k, int64_t i, double value) {
  if (is_single(r, k)) ((float*)arrays[k])[i] = (float)value;
  else ((double*)arrays[k])[i] = value;
}

/* The copy in which a pass leaves the derivative. */
INLINE Arrays derivative_of(const Request* r, Pass pass) { return pass.copies[2 * r->order - 1]; }

/* These are in passes.c. A pass runs with its last seed multiplied by `factor`. */
SHARED Arrays zero_arguments(const Request* r);
SHARED Pass forward_pass(const Request* r, Seeds seeds, Arrays direction, double factor);
SHARED Pass reverse_pass(const Request* r, Seeds seeds, double factor);
SHARED __attribute__((noreturn)) void leave_failed(void);

/* These are in check.c. */
SHARED Pass checked_reverse_pass(const Request* r, Seeds seeds);
SHARED int has_values(const Request* r, Seeds seeds, Pass pass, Arrays values);

/* These are in memory.c. Releasing frees all that this thread has taken since the mark. */
void *jaxbind_malloc(size_t bytes), *jaxbind_calloc(size_t count, size_t size);
SHARED void* memory_mark(void);
SHARED void memory_release(void* mark);
