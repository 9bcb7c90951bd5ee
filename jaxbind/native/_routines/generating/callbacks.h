/* What the kernel of a routine with callbacks needs. It comes after arrays.h.
 *
 * A callback gets no pointer of ours, so it finds its call through a variable of the thread. A thread
 * that the routine has started lacks that, and takes the only call that is under way. */
#include <pthread.h>

void jaxbind_stop(const char* reason) __attribute__((noreturn)); /* see guard.c */
void jaxbind_pause(int is_paused);

/* csrc/python/other_kernels/callback.h has the same struct, and explains it. */
typedef struct CallbackEntry {
  void* function;
  int (*run)(struct CallbackEntry*, const jaxbind_array* arrays, const jaxbind_array* extras,
             void** failure);
  void (*report)(jaxbind_call*, void* failure);
} CallbackEntry;

typedef struct Context {
  jaxbind_call* call;
  const jaxbind_array* extras; /* the arguments that follow the routine's own */
  const int64_t* values;       /* `v` of caller.py */
  CallbackEntry** entries;
  struct Context *outer, *next; /* on this thread, and in the list of all that are under way */
  void* failure;
  const char* fault; /* a failure that is not the user's function's */
} Context;

/* One parameter of a callback. `shown` is the dtype that the user's function sees. */
typedef struct {
  void* data;
  int32_t dtype, shown;
  size_t item_size;
  int rank;
  const int64_t* extents;
  int is_read, is_written;
} Operand;

static __thread Context* own_context;
static Context* all_contexts;
static pthread_mutex_t contexts_mutex = PTHREAD_MUTEX_INITIALIZER;

static void enter_context(Context* context) {
  context->outer = own_context;
  own_context = context;
  pthread_mutex_lock(&contexts_mutex);
  context->next = all_contexts;
  all_contexts = context;
  pthread_mutex_unlock(&contexts_mutex);
}

static void leave_context(Context* context) {
  own_context = context->outer;
  pthread_mutex_lock(&contexts_mutex);
  Context** link = &all_contexts;
  while (*link != context) link = &(*link)->next;
  *link = context->next;
  pthread_mutex_unlock(&contexts_mutex);
  if (context->fault) jaxbind_fail(context->call, context->fault);
  if (context->failure) context->entries[0]->report(context->call, context->failure);
}

/* Null if several calls are under way, which then all fail. */
INLINE Context* find_context(void) {
  if (own_context) return own_context;
  pthread_mutex_lock(&contexts_mutex);
  Context* const first = all_contexts;
  const int is_clear = first && !first->next;
  for (Context* each = first; each && !is_clear; each = each->next)
    each->fault = "The routine calls its callback on threads of its own, so its calls cannot overlap. "
                  "Leave out thread_safe=True.";
  pthread_mutex_unlock(&contexts_mutex);
  if (!first) jaxbind_stop("a callback was called after the routine that got it had returned");
  return is_clear ? first : 0;
}

INLINE size_t bytes_of(const Operand* operand) {
  size_t bytes = operand->item_size;
  for (int dim = 0; dim < operand->rank; ++dim) bytes *= (size_t)operand->extents[dim];
  return bytes;
}

/* Runs the user's function. It sees each array in C order, and logicals as booleans. */
INLINE void call_back(Context* context, int index, const Operand* operands, int count, int is_fortran) {
  jaxbind_array arrays[count + 1];
  int has_failed = !context || context->fault || __atomic_load_n(&context->failure, __ATOMIC_RELAXED);
  for (int i = 0; i < count; ++i) {
    const Operand* each = &operands[i];
    const int transposes = is_fortran && each->rank > 1;
    arrays[i] = (jaxbind_array){each->data, each->extents, 0, each->shown, each->rank, 0, 1};
    if (has_failed || !each->dtype || (each->data && !transposes && each->dtype == each->shown)) continue;
    /* A routine passes null for a result that it does not want this time. */
    const int is_missing = !each->data && each->is_read && bytes_of(each);
    if (is_missing || !(arrays[i].data = calloc(bytes_of(each) + 1, 1))) {
      context->fault = is_missing ? "It passed null for an input of its callback." : "Memory ran out.";
      has_failed = 1;
    } else if (each->data && each->is_read) {
      convert(&arrays[i], each->data, each->dtype, transposes, 1);
    }
  }
  if (!has_failed) {
    CallbackEntry* const entry = context->entries[index];
    void *failure = 0, *none = 0;
    jaxbind_pause(1);
    has_failed = entry->run(entry, arrays, context->extras, &failure);
    jaxbind_pause(0);
    if (failure && !__atomic_compare_exchange_n(&context->failure, &none, failure, 0,
                                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
      entry->report(0, failure); /* another thread has failed first, so this only frees it */
  }
  for (int i = 0; i < count; ++i) {
    const Operand* each = &operands[i];
    /* Only the calling thread can leave the routine. Others go on, with NaN as the results. */
    if (has_failed && each->data && each->is_written) memset(each->data, 0xFF, bytes_of(each));
    if (arrays[i].data == each->data) continue;
    if (!has_failed && each->data && each->is_written)
      convert(&arrays[i], each->data, each->dtype, is_fortran && each->rank > 1, 0);
    free(arrays[i].data);
  }
  if (has_failed && own_context) jaxbind_stop("the routine was left early.");
}
