/* The blocks that libraries have allocated in their calls, in a hash table by address. Each shard
 * of it has a lock of its own, so that rows on several threads seldom wait. */
#include "supervisor.h"

#include <dlfcn.h>
#include <sched.h>
#ifdef __APPLE__
#include <malloc/malloc.h>
#define usable_size malloc_size
#else
#include <malloc.h>
#define usable_size malloc_usable_size
#endif

enum { N_BUCKETS = 1 << 16, N_SHARDS = 64, MAX_CLEARED = 4096 };

typedef struct {
  _Alignas(64) char is_locked;
  Block *blocks, *spare;
} Shard;

static Block* buckets[N_BUCKETS];
static Shard shards[N_SHARDS];

static size_t bucket_of(const void* start) { return (uintptr_t)start * 0x9E3779B97F4A7C15 >> 48; }

static Shard* lock(size_t bucket) {
  Shard* const shard = &shards[bucket % N_SHARDS];
  while (__atomic_test_and_set(&shard->is_locked, __ATOMIC_ACQUIRE)) sched_yield();
  return shard;
}

static void unlock(Shard* shard) { __atomic_clear(&shard->is_locked, __ATOMIC_RELEASE); }

void unlock_heap_after_fork(void) {
  for (size_t i = 0; i < N_SHARDS; ++i) unlock(&shards[i]);
}

static Block* find(const void* start) {
  const size_t bucket = bucket_of(start);
  if (!__atomic_load_n(&buckets[bucket], __ATOMIC_RELAXED)) return 0;
  Shard* const shard = lock(bucket);
  Block* block = buckets[bucket];
  while (block && block->start != start) block = block->next_in_bucket;
  unlock(shard);
  return block;
}

Block* find_block(const Library* library, const void* start) {
  Block* const block = find(start);
  return block && block->library == library ? block : 0;
}

void forget_block(Block* block) {
  const size_t bucket = bucket_of(block->start);
  Shard* const shard = lock(bucket);
  Block** link = &buckets[bucket];
  while (*link != block) link = &(*link)->next_in_bucket;
  __atomic_store_n(link, block->next_in_bucket, __ATOMIC_RELAXED);
  *(block->previous ? &block->previous->next : &shard->blocks) = block->next;
  if (block->next) block->next->previous = block->previous;
  block->next = shard->spare, shard->spare = block;
  unlock(shard);
}

void free_block(Block* block) {
  void* const start = block->start;
  block->is_freed = 1;
  if (!block->pins) forget_block(block), free(start);
}

static Block* list(const Library* library, uint64_t call) {
  Block* found = 0;
  for (size_t i = 0; i < N_SHARDS; ++i) {
    if (!__atomic_load_n(&shards[i].blocks, __ATOMIC_RELAXED)) continue;
    Shard* const shard = lock(i);
    for (Block* block = shard->blocks; block; block = block->next)
      if (block->library == library && (!call || block->call == call))
        block->next_listed = found, found = block;
    unlock(shard);
  }
  return found;
}

Block* list_blocks(const Library* library) { return list(library, 0); }

void free_blocks_of(const Call* call) {
  for (Block *next, *block = list(call->library, call->id); block; block = next) {
    next = block->next_listed;
    if (block->is_own) free_block(block);
  }
}

static void* tracked(void* start, size_t size, int is_own) {
  Call* const call = current;
  if (!start || !call || call->kind == HOLDING || call->kind == PAUSED) return start;
  /* What the runtime allocates for a unit, or with no variable to point to it, is its own affair.
   */
  if (!is_own && (call->n_statements || !(call->library->is_gated || call->kind == LOADING)))
    return start;
  Block* const stale = find(start); /* code without hooks has freed it */
  if (stale && !stale->pins) forget_block(stale);
  const size_t bucket = bucket_of(start);
  Shard* const shard = lock(bucket);
  Block* const block = shard->spare ? shard->spare : malloc(sizeof(Block));
  if (block) {
    if (shard->spare) shard->spare = block->next;
    *block = (Block){start,
                     size,
                     call->library,
                     id_of(call),
                     .is_own = is_own && !call->library->has_thread_locals,
                     .next_in_bucket = buckets[bucket],
                     .next = shard->blocks};
    if (block->next) block->next->previous = block;
    __atomic_store_n(&shard->blocks, block, __ATOMIC_RELAXED);
    __atomic_store_n(&buckets[bucket], block, __ATOMIC_RELAXED);
  }
  unlock(shard);
  return start;
}

/* A small block is cleared, since an old address in it would pass for one that the library uses. */
static void* allocate(size_t size, int is_own) {
  const Call* const call = current;
  if (!call) return malloc(size);
  return tracked(size <= MAX_CLEARED && call->library->is_gated ? calloc(1, size) : malloc(size),
                 size, is_own);
}

/* Whether a block from before the hooks, such as a constructor's, is needed after a restore. */
static int must_stay(const void* start) {
  const Call* const call = running_call();
  return call && call->library->is_gated &&
         (snapshot_holds(call->library->loaded, start) ||
          snapshot_holds(call->library->start, start));
}

static void release(void* start, int is_own) {
  Block* const block = start ? find(start) : 0;
  if (block)
    free_block(block);
  else if (!(is_own && start && must_stay(start)))
    free(start);
}

static void* resize(void* start, size_t size, int is_own) {
  Block* const block = start ? find(start) : 0;
  if (!block && !is_own) return realloc(start, size);
  if (block) is_own = block->is_own;
  if (block ? block->pins : start && must_stay(start)) {
    void* const moved = malloc(size);
    if (!moved) return 0;
    const size_t old_size = block ? block->size : usable_size(start);
    memcpy(moved, start, old_size < size ? old_size : size);
    if (block) free_block(block);
    return tracked(moved, size, is_own);
  }
  if (block) forget_block(block);
  return tracked(realloc(start, size), size, is_own);
}

static void* own_malloc(size_t size) { return allocate(size, 1); }
static void* runtime_malloc(size_t size) { return allocate(size, 0); }
static void* own_calloc(size_t n, size_t size) { return tracked(calloc(n, size), n * size, 1); }
static void own_free(void* start) { release(start, 1); }
static void other_free(void* start) { release(start, 0); }
static void* own_realloc(void* start, size_t size) { return resize(start, size, 1); }
static void* other_realloc(void* start, size_t size) { return resize(start, size, 0); }
static char* own_strdup(const char* text) { return tracked(strdup(text), strlen(text) + 1, 1); }

/* flang's code does not test the result for a local array, and would crash. Its runtime does, and
 * so may C. Only the caller's name tells them apart. */
static void* flang_malloc(size_t size) {
  void* const start = allocate(size, 1);
  Dl_info caller;
  if (start || !size || !dladdr(__builtin_return_address(0), &caller) || !caller.dli_sname)
    return start;
  const char* const name = caller.dli_sname;
  if (name[0] == '_' ? name[1] == 'Q' : name[strlen(name) - 1] == '_')
    stop("the routine could not allocate %zu bytes", size);
  return start;
}

static void* own_aligned_alloc(size_t alignment, size_t size) {
  return tracked(aligned_alloc(alignment, size), size, 1);
}

static void* runtime_aligned_alloc(size_t alignment, size_t size) {
  return tracked(aligned_alloc(alignment, size), size, 0);
}

static int own_posix_memalign(void** start, size_t alignment, size_t size) {
  const int error = posix_memalign(start, alignment, size);
  if (!error) tracked(*start, size, 1);
  return error;
}

/* The C library may resize the caller's buffer, with no hook in between. So it gets its own. */
static ssize_t hooked_getdelim(char** line, size_t* size, int end, FILE* stream) {
  if (*line && !find(*line)) return getdelim(line, size, end, stream);
  char* text = 0;
  size_t capacity = 0;
  ssize_t length = getdelim(&text, &capacity, end, stream);
  if (length >= 0 && (!*line || (size_t)length >= *size)) {
    char* const larger = own_realloc(*line, capacity);
    if (larger) *line = larger, *size = capacity;
    if (!larger) length = -1;
  }
  if (length >= 0) memcpy(*line, text, (size_t)length + 1);
  free(text);
  return length;
}

static ssize_t hooked_getline(char** line, size_t* size, FILE* stream) {
  return hooked_getdelim(line, size, '\n', stream);
}

/* C++'s `new` and Fortran's array intrinsics call `malloc` inside their runtimes. */
const Hook heap_hooks[] = {
    {"malloc", flang_malloc, FLANG, 0},
    {"malloc", own_malloc, OWN, 0},
    {"malloc", runtime_malloc, RUNTIME, 0},
    {"calloc", own_calloc, OWN, 0},
    {"free", own_free, OWN, 0},
    {"free", other_free, RUNTIME | OTHER, 0},
    {"realloc", own_realloc, OWN, 0},
    {"realloc", other_realloc, RUNTIME | OTHER, 0},
    {"strdup", own_strdup, OWN, 0},
    {"aligned_alloc", own_aligned_alloc, OWN, 0},
    {"aligned_alloc", runtime_aligned_alloc, RUNTIME, 0},
    {"posix_memalign", own_posix_memalign, OWN, 0},
    {"getline", hooked_getline, OWN, 0},
    {"getdelim", hooked_getdelim, OWN, 0},
    {"__getdelim", hooked_getdelim, OWN, 0},
    {0},
};
