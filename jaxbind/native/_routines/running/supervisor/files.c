/* What a library has opened, which a stop must close: otherwise the next call would read on from
 * the middle of a file. The destructors of C++'s local statics are kept here too, since a restore
 * undoes their objects, and the C library would run them all the same. */
#include "supervisor.h"

typedef enum { UNIT, STREAM, DESTRUCTOR } Kind;

typedef struct Resource {
  Kind kind;
  intptr_t handle;
  void (*destroy)(void*);
  const Library* library;
  uint64_t call, serial;
  struct Resource* next;
} Resource;

static Resource* resources; /* the latest first */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static Resource** link_to(Kind kind, intptr_t handle, void (*destroy)(void*)) {
  Resource** link = &resources;
  while (*link &&
         ((*link)->kind != kind || (*link)->handle != handle || (*link)->destroy != destroy))
    link = &(*link)->next;
  return link;
}

static void add(Kind kind, intptr_t handle, void (*destroy)(void*)) {
  Call* const call = running_call();
  if (!call) return;
  pthread_mutex_lock(&mutex);
  Resource* const added = *link_to(kind, handle, destroy) ? 0 : malloc(sizeof(Resource));
  if (added) {
    *added =
        (Resource){kind, handle, destroy, call->library, id_of(call), next_serial(), resources};
    __atomic_store_n(&resources, added, __ATOMIC_RELAXED);
  }
  pthread_mutex_unlock(&mutex);
}

static void forget(Kind kind, intptr_t handle) {
  if (!__atomic_load_n(&resources, __ATOMIC_RELAXED)) return;
  pthread_mutex_lock(&mutex);
  Resource **const link = link_to(kind, handle, 0), *const found = *link;
  if (found) *link = found->next;
  pthread_mutex_unlock(&mutex);
  free(found);
}

void add_unit(int unit) { add(UNIT, unit, 0); }
void remove_unit(int unit) { forget(UNIT, unit); }

void close_files(const Library* library, uint64_t call, uint64_t serial) {
  if (!__atomic_load_n(&resources, __ATOMIC_RELAXED)) return;
  Resource* taken = 0;
  pthread_mutex_lock(&mutex);
  for (Resource **link = &resources, *each; (each = *link);) {
    /* After a stop the state may be kept, and then its objects and streams must stay too. */
    const int is_calls = each->call == call && (each->kind == UNIT || !library->is_gated);
    if (each->library == library && (call ? is_calls : each->serial > serial))
      *link = each->next, each->next = taken, taken = each;
    else
      link = &each->next;
  }
  pthread_mutex_unlock(&mutex);
  for (Resource* next; taken; taken = next) {
    next = taken->next;
    if (taken->kind == UNIT) close_unit((int)taken->handle);
    if (taken->kind == STREAM) fclose((FILE*)taken->handle);
    free(taken);
  }
}

static FILE* hooked_fopen(const char* path, const char* mode) {
  FILE* const stream = fopen(path, mode);
  if (stream) add(STREAM, (intptr_t)stream, 0);
  return stream;
}

static int hooked_fclose(FILE* stream) { return forget(STREAM, (intptr_t)stream), fclose(stream); }

static void run_destructors(void) {
  for (Resource* each = resources; each;) {
    void (*const destroy)(void*) = each->destroy;
    each->destroy = 0;
    if (destroy) destroy((void*)each->handle);
    each = destroy ? resources : each->next; /* it may have closed a file, and changed the list */
  }
}

static void register_destructors(void) { atexit(run_destructors); }

static int (*real_atexit)(void (*)(void*), void*, void*);

static int hooked_atexit(void (*destroy)(void*), void* object, void* owner) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  const Call* const call = running_call();
  if (!call || !call->library->is_gated) return real_atexit(destroy, object, owner);
  pthread_once(&once, register_destructors);
  return add(DESTRUCTOR, (intptr_t)object, destroy), 0;
}

const Hook file_hooks[] = {
    {"fopen", hooked_fopen, OWN | RUNTIME, 0},
    {"fopen64", hooked_fopen, OWN | RUNTIME, 0},
    {"fclose", hooked_fclose, ALL, 0},
    {"__cxa_atexit", hooked_atexit, OWN, &real_atexit},
    {0},
};
