/* Serves the call of a derivative: sets up each pass, runs it, and ends the call if that fails. */
#include "passes.h"

#include <pthread.h>
#include <setjmp.h>

enum { kFailed = 1, kStopped, kNoMemory };

static __thread jmp_buf* way_out;
static __thread State* current;
/* Generated code has one copy of each global variable, so such calls take turns. */
static pthread_mutex_t globals_mutex = PTHREAD_MUTEX_INITIALIZER;

void leave_failed(void) { _longjmp(*way_out, kFailed); }

/* generation.py sends the generated code's calls of `exit`, `stop` and the like here. */
void jaxbind_stopped(void) { _longjmp(*way_out, kStopped); }
void jaxbind_out_of_memory(void) { _longjmp(*way_out, kNoMemory); }

static void refuse(const char* statement, const char* file, int line, const char* remedy) {
  const char* name = file && strrchr(file, '/') ? strrchr(file, '/') + 1 : "its source";
  fail(current, "the derivative has reached %s in line %d of %s, which Enzyme cannot follow. %s",
       statement, line, name, remedy);
  leave_failed();
}

/* externals.py puts this in place of each Fortran statement that reads. */
void jaxbind_inactive_read(const char* file, int line) {
  refuse("a `read` or an `inquire`", file, line,
         "Read the data in a routine that setup= calls, or pass it as an argument");
}

/* fortran.c calls this. */
void jaxbind_inactive_derived_type(const char* file, int line) {
  refuse("an allocation or a copy of a derived type", file, line,
         "Allocate and assign its components one by one");
}

/* indirect_calls.py calls this if a pointer names no function that it knows. */
void jaxbind_inactive_unknown_callee(void) {
  fail(current, "the derivative has reached a call through a pointer, to a function that has no "
                "source or takes other types than the call passes. Enzyme cannot follow that");
  leave_failed();
}

static size_t bytes_of(const Request* r, int k) {
  return (size_t)length(r, k) * r->operands[k].var.item_size;
}

static Arrays no_arrays(const Request* r) { return jaxbind_calloc(r->n_operands, sizeof(void*)); }

static void* zeros(const Request* r, int k) {
  return jaxbind_calloc(length(r, k), r->operands[k].var.item_size);
}

Arrays zero_arguments(const Request* r) {
  const Arrays arrays = no_arrays(r);
  EACH_ARGUMENT(k) arrays[k] = zeros(r, k);
  return arrays;
}

/* The buffer's elements as the routine stores them. It may be the buffer itself, if `may_share`. */
static void* taken_in(const Request* r, int k, const jaxbind_array* array, int may_share) {
  const Variable var = r->operands[k].var;
  if (!fits(r->state, var, array)) leave_failed();
  if (may_share && is_direct(r->state, var, array)) return array->data;
  void* own = jaxbind_malloc(bytes_of(r, k));
  copy_in(r->state, var, own, array);
  if (r->state->failed) leave_failed();
  return own;
}

static void give_out(const Request* r, int k, void* own, const jaxbind_array* array) {
  const Variable var = r->operands[k].var;
  if (!fits(r->state, var, array)) leave_failed();
  if (is_direct(r->state, var, array)) memcpy(array->data, own, bytes_of(r, k));
  else store(r->state, var, own, array);
}

/* A pass with the call's arguments as its values, and zeros as its shadows. */
static Pass new_pass(const Request* r) {
  Pass pass = {{0}};
  for (int copy = 0; copy < 2 * r->order; ++copy) {
    pass.copies[copy] = no_arrays(r);
    EACH_OPERAND(k) {
      const Operand* each = &r->operands[k];
      if (copy == 0 && each->input >= 0) {
        const int may_share = each->is_read_only && each->output < 0;
        pass.copies[0][k] = taken_in(r, k, &r->state->call->args[each->input], may_share);
      } else if (copy == 0 || each->is_active) {
        pass.copies[copy][k] = zeros(r, k);
      }
    }
  }
  return pass;
}

/* Seeds are copied, since Enzyme writes into them. */
static void copy_seed(const Request* r, Arrays to, Arrays from, double factor) {
  EACH_OPERAND(k) {
    if (!from || !from[k]) continue;
    if (factor == 1) memcpy(to[k], from[k], bytes_of(r, k));
    else EACH_ELEMENT(i, k) set(r, to, k, i, factor * get(r, from, k, i));
  }
}

static void reset(const Global* global, const Start* start) {
  const int64_t known = start->value ? least(start->bytes, global->bytes) : 0;
  if (known < global->bytes && global->initial) memcpy(global->own, global->initial, global->bytes);
  else if (known < global->bytes) memset(global->own, 0, global->bytes);
  if (known) memcpy(global->own, start->value, known);
  if (global->shadow) memset(global->shadow, 0, global->bytes);
  if (!start->elements) return;
  /* A descriptor begins with the address of its elements. */
  const size_t bytes = start->element_bytes;
  *(void**)global->own = memcpy(jaxbind_malloc(bytes), start->elements, bytes);
  memcpy(global->shadow, global->own, global->bytes);
  *(void**)global->shadow = jaxbind_calloc(bytes, 1);
}

static void run(const Request* r, Generated code, Pass pass) {
  void* p[4 * r->n_operands + r->n_strings];
  size_t strides[sizeof p / sizeof *p]; /* from one element of an elementwise op to the next */
  int n = 0;
  for (int copy = 0; copy < 2 * r->order; ++copy) {
    EACH_OPERAND(k) {
      const Operand* each = &r->operands[k];
      if (!pass.copies[copy][k] && copy) continue;
      strides[n] = each->input >= 0 || each->output >= 0 ? each->var.item_size : 0;
      p[n++] = pass.copies[copy][k];
    }
    for (int k = 0; k < r->n_strings && !copy; ++k) strides[n] = 0, p[n++] = (void*)r->strings[k];
  }
  void* const mark = memory_mark();
  for (int64_t i = 0; i < r->state->count; ++i) {
    for (int k = 0; k < r->n_globals; ++k)
      if (i == 0 || code.globals[k].shadow) reset(&code.globals[k], &r->starts[k]);
    (*code.function)(r->v, p);
    memory_release(mark);
    if (r->has_failed(r->state, p)) leave_failed();
    for (int k = 0; k < n; ++k) p[k] = (char*)p[k] + strides[k];
  }
}

Pass forward_pass(const Request* r, Seeds seeds, Arrays direction, double factor) {
  const Pass pass = new_pass(r);
  copy_seed(r, pass.copies[1], seeds.tangent, 1);
  copy_seed(r, pass.copies[r->order], direction, factor);
  run(r, r->forward, pass);
  return pass;
}

Pass reverse_pass(const Request* r, Seeds seeds, double factor) {
  const Pass pass = new_pass(r);
  copy_seed(r, pass.copies[2], seeds.tangent, 1);
  copy_seed(r, pass.copies[1], seeds.cotangent, factor);
  run(r, r->reverse, pass);
  return pass;
}

typedef struct {
  jaxbind_call call;
  State* outer;
} InnerCall;

static int fail_outer(jaxbind_call* call, const char* message) {
  State* outer = ((InnerCall*)call)->outer;
  outer->failed = 1;
  return jaxbind_fail(outer->call, message);
}

/* Calls the routine in its own library. If it fails, the call ends with its message. */
static Arrays values_of_routine(const Request* r) {
  jaxbind_array* out = jaxbind_calloc(r->n_operands, sizeof *out);
  InnerCall inner = {*r->state->call, r->state};
  inner.call.n_args = inner.call.n_primals;
  inner.call.n_results = inner.call.n_seeds = inner.call.n_out = 0;
  inner.call.out = out, inner.call.fail = fail_outer;
  EACH_OPERAND(k) {
    const Variable var = r->operands[k].var;
    if (r->operands[k].output < 0) continue;
    const int rank = r->state->is_scalar ? 1 : var.rank, is_reversed = r->state->order == REVERSED;
    int64_t* shape = jaxbind_calloc(rank, sizeof *shape);
    for (int dim = 0; dim < var.rank; ++dim)
      shape[dim] = var.extents[is_reversed ? rank - 1 - dim : dim];
    if (r->state->is_scalar) shape[0] = r->state->count;
    out[r->operands[k].output] = (jaxbind_array){zeros(r, k), shape, 0, var.dtype, rank, 0, 1};
    ++inner.call.n_out;
  }
  if (r->routine(&inner.call) || r->state->failed) leave_failed();
  const Arrays values = no_arrays(r);
  EACH_RESULT(k) values[k] = taken_in(r, k, &out[r->operands[k].output], 1);
  return values;
}

/* One group of the call's seeds. An elementwise op gives none, and wants partial derivatives: for
 * it, the group has ones for the argument of that order, and zeros for any other. */
static Arrays seed_group(const Request* r, int group, int is_cotangent) {
  const jaxbind_call* call = r->state->call;
  const jaxbind_array* seeds = call->args + call->n_primals + call->n_results;
  int n_arguments = 0;
  EACH_ARGUMENT(k) ++n_arguments;
  const Arrays arrays = call->n_seeds ? no_arrays(r) : zero_arguments(r);
  EACH_OPERAND(k) {
    const int position = is_cotangent ? r->operands[k].result : r->operands[k].argument;
    if (position < 0 || !r->operands[k].is_active) continue;
    if (call->n_seeds) arrays[k] = taken_in(r, k, &seeds[group * n_arguments + position], 1);
    else if (position == least(group, n_arguments - 1)) EACH_ELEMENT(i, k) set(r, arrays, k, i, 1);
  }
  return arrays;
}

static int differentiate(const Request* r) {
  const jaxbind_call* call = r->state->call;
  const int is_reverse = r->reverse.function != 0;
  const Arrays last = seed_group(r, r->order - 1, is_reverse);
  const Seeds seeds = {r->order == 2 ? seed_group(r, 0, 0) : 0, is_reverse ? last : 0};
  /* The routine runs first, since that sets its library up again if a stop has reset it. */
  const Arrays values = r->globals_message ? values_of_routine(r) : 0;
  const Pass pass = is_reverse ? checked_reverse_pass(r, seeds) : forward_pass(r, seeds, last, 1);
  if (values && !has_values(r, seeds, pass, values))
    return jaxbind_fail(r->state->call, r->globals_message), kVerifyAgain;
  int n_derivatives = 0;
  EACH_OPERAND(k) {
    const int position = is_reverse ? r->operands[k].argument : r->operands[k].result;
    if (position < 0) continue;
    /* An integer result of an elementwise op has no shadow, and gets zeros. */
    void* derivative = r->operands[k].is_active ? derivative_of(r, pass)[k] : zeros(r, k);
    give_out(r, k, derivative, &call->out[position]);
    ++n_derivatives;
  }
  /* The tests of the first call also ask for the values. */
  EACH_OPERAND(k) {
    const int position = n_derivatives + r->operands[k].output;
    if (r->operands[k].output >= 0 && position < call->n_out)
      give_out(r, k, pass.copies[0][k], &call->out[position]);
  }
  return r->state->failed;
}

static void finish(const Request* const* r) {
  memory_release(0);
  if ((*r)->n_globals) pthread_mutex_unlock(&globals_mutex);
}

int jaxbind_differentiate(const Request* request) {
  if (request->n_globals) pthread_mutex_lock(&globals_mutex);
  /* The cleanup also runs when a C++ exception passes. */
  const Request* const r __attribute__((cleanup(finish))) = request;
  jmp_buf here;
  way_out = &here, current = r->state;
  switch (_setjmp(here)) {
    case 0:
      return differentiate(r);
    case kStopped: /* Generated code prints nothing, so the routine itself must say why. */
      if (r->routine) values_of_routine(r);
      return fail(r->state, "its derivative has reached a `stop`, an `exit` or a failed assertion");
    case kNoMemory:
      return fail(r->state,
                  "there is not enough memory for the derivative. Reverse mode stores every "
                  "intermediate value: let the routine take fewer steps, and call it in lax.scan "
                  "under jax.checkpoint");
    default:
      return 1;
  }
}
