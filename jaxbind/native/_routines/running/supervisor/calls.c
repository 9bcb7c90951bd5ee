#include "supervisor.h"

#include <stdarg.h>

__thread Call* current;
static __thread char reason[700 + MAX_PRINTED];

/* Python's. It recovers from a stop, and if the caller is about to run, gets the library ready for
 * it. In a callback it can only tell whether the state suits. Returns NULL, or why it failed. */
static const char* (*prepare)(int64_t caller, int occasion);
enum { AFTER_STOP, BEFORE_CALL, IN_CALLBACK }; /* as in __init__.py */

uint64_t next_serial(void) {
  static uint64_t last;
  return __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
}

uint64_t id_of(Call* call) { return call->id ? call->id : (call->id = next_serial()); }

static void append_printed(const Call* call) {
  char text[MAX_PRINTED + 1];
  size_t length = 0;
  const size_t first = call->n_printed > MAX_PRINTED ? call->n_printed - MAX_PRINTED : 0;
  for (size_t i = first; i < call->n_printed; ++i) text[length++] = call->printed[i % MAX_PRINTED];
  while (length && (unsigned char)text[length - 1] <= ' ') --length;
  text[length] = 0;
  const size_t used = strlen(reason);
  if (length)
    snprintf(reason + used, sizeof reason - used, "\nIt printed:\n%s%s", first ? "..." : "", text);
}

void stop(const char* format, ...) {
  Call* const call = running_call();
  if (!call) return;
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason - MAX_PRINTED - 20, format, values);
  va_end(values);
  finish_statements(call); /* now, since their parameters are on the stack that is left next */
  append_printed(call);
  _longjmp(call->exit, 1);
}

EXPORTED void jaxbind_stop_call(const char* text) { stop("%s", text); }

EXPORTED void jaxbind_pause_call(int is_paused) {
  Call* const call = current;
  if (call && call->kind == (is_paused ? RUNNING : PAUSED))
    call->kind = is_paused ? PAUSED : RUNNING;
}

static inline void enter(Call* call, Library* library, int kind) {
  call->outer = current, call->library = library, call->kind = kind;
  call->has_lock = call->n_statements = 0, call->id = call->n_printed = 0;
  current = call;
}

static inline void leave(Call* call) {
  current = call->outer;
  if (call->has_lock) pthread_rwlock_unlock(&call->library->gate);
}

static int is_inside(const Library* library) {
  for (const Call* call = current; call; call = call->outer)
    if (call->library == library) return 1;
  return 0;
}

static const char* attempt(Caller* caller, void (*work)(void*), void* job) {
  Call call __attribute__((cleanup(leave))); /* the cleanup also runs when an exception passes */
  enter(&call, caller->library, RUNNING);
  if (!_setjmp(call.exit)) return work(job), (const char*)0;
  call.kind = HOLDING;
  if (call.id) close_files(call.library, call.id, 0);
  if (call.library->is_gated)
    __atomic_store_n(&call.library->stopped_by, caller->id, __ATOMIC_RELAXED);
  else if (call.id)
    free_blocks_of(&call); /* no variable can point to them */
  return reason;
}

static void lock(Call* call, int is_alone) {
  if (call->has_lock) pthread_rwlock_unlock(&call->library->gate);
  (is_alone ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&call->library->gate);
  call->has_lock = 1;
}

static int has_stopped(const Library* library) {
  return __atomic_load_n(&library->stopped_by, __ATOMIC_RELAXED) != 0;
}

static const char* attempt_behind_gate(Caller* caller, void (*work)(void*), void* job) {
  Library* const library = caller->library;
  Call holding __attribute__((cleanup(leave)));
  enter(&holding, library, HOLDING);
  lock(&holding, caller->runs_alone);
  if (caller->epoch != library->epoch || has_stopped(library)) {
    lock(&holding, 1);
    const char* const failure = prepare(caller->id, BEFORE_CALL);
    if (failure) return failure;
  }
  if (caller->is_fresh) jaxbind_restore(library->start);
  const char* const stopped = attempt(caller, work, job);
  if (!stopped) return 0;
  lock(&holding, 1);
  const char* const failure = prepare(caller->id, AFTER_STOP);
  const size_t used = strlen(reason);
  if (failure) snprintf(reason + used, sizeof reason - used, "\n%s", failure);
  return reason;
}

/* For a call in a callback of the same library. The outer call holds the gate, perhaps on another
 * thread, and is using the variables, so they must stay as they are. */
EXPORTED const char* jaxbind_run_in_callback(Caller* caller, void (*work)(void*), void* job) {
  const int may_not_suit = caller->is_fresh || caller->epoch != caller->library->epoch;
  const char* const failure = may_not_suit ? prepare(caller->id, IN_CALLBACK) : 0;
  return failure ? failure : attempt(caller, work, job);
}

static int is_in_callback(const Library* library) {
  for (const Call* call = current; call; call = call->outer)
    if (call->library == library && (call->kind == RUNNING || call->kind == PAUSED)) return 1;
  return 0;
}

/* Returns why `work` stopped, or NULL. A call from a setup finds the state as it is. */
EXPORTED const char* jaxbind_run(Caller* caller, void (*work)(void*), void* job) {
  if (caller->library->is_gated && is_in_callback(caller->library))
    return jaxbind_run_in_callback(caller, work, job);
  const int is_direct = !caller->library->is_gated || is_inside(caller->library);
  return (is_direct ? attempt : attempt_behind_gate)(caller, work, job);
}

/* Until `jaxbind_release`, no other thread runs the library. While it is being loaded, the blocks
 * of its constructors count as its own. */
EXPORTED void jaxbind_hold(Library* library, int is_loading) {
  const int needs_lock = !is_inside(library);
  enter(malloc(sizeof(Call)), library, is_loading ? LOADING : HOLDING);
  if (needs_lock) lock(current, 1);
}

EXPORTED void jaxbind_release(void) {
  Call* const call = current;
  leave(call);
  free(call);
}

EXPORTED Library* jaxbind_new_library(void) {
  Library* const library = calloc(1, sizeof(Library));
  pthread_rwlock_init(&library->gate, 0);
  return library;
}

/* In a child of a routine's `fork`, `exit` must end the process. */
static void after_fork(void) { current = 0, unlock_heap_after_fork(); }

EXPORTED void jaxbind_initialise(const char* (*callback)(int64_t, int)) {
  prepare = callback;
  pthread_atfork(0, 0, after_fork);
}

static void hooked_exit(int status) {
  stop("a library that the routine uses called exit(%d)", status);
  exit(status);
}

static void hooked_abort(void) {
  stop("a library that the routine uses called abort()");
  abort();
}

static void hooked_assert_fail(const char* claim, const char* file, unsigned line) {
  stop("%s:%u: the assertion `%s` does not hold", file, line, claim);
  fprintf(stderr, "%s:%u: Assertion `%s' failed.\n", file, line, claim);
  abort();
}

const Hook exit_hooks[] = {
    {"exit", hooked_exit, ALL, 0},
    {"abort", hooked_abort, ALL, 0},
    {"__assert_fail", hooked_assert_fail, ALL, 0},
    {0},
};
