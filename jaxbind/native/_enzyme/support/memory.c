/* All the memory of a pass: its arrays, its tapes, and the routine's own temporaries.
 *
 * Enzyme never frees some of it, and neither does a routine that stops. Each pass starts afresh,
 * so all that is still allocated after it can be freed. Large freed blocks are kept in a pool:
 * malloc would return them to the system, and the next gradient would page them in again. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHARED __attribute__((visibility("hidden")))

__attribute__((noreturn)) void jaxbind_out_of_memory(void); /* in passes.c */

typedef struct Header {
  _Alignas(16) struct Header* next;
  struct Header** link; /* what points to this one */
  size_t bytes;
} Header;

enum { kSmallest = 4096, kSizesPerDoubling = 4, kSizes = 64 * kSizesPerDoubling };
static const size_t kMostKept = (size_t)512 << 20;

static __thread Header* in_use;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Header* pool[kSizes];
static size_t kept;

/* Linux grants more memory than it has, and ends the process when that is used. So once the large
 * blocks of all threads come to this much, they are held to what was available at that moment. */
static const size_t kWatchedFrom = (size_t)256 << 20;
static size_t taken, most_taken;

/* The number that `format` finds in a line of the file, times `unit`. */
static size_t read_bytes(const char* path, const char* format, size_t unit, size_t fallback) {
  FILE* file = fopen(path, "re");
  if (!file) return fallback;
  size_t number;
  for (char line[200]; fgets(line, sizeof line, file);)
    if (sscanf(line, format, &number) == 1) fallback = number * unit;
  fclose(file);
  return fallback;
}

static size_t available(void) {
  const size_t memory = read_bytes("/proc/meminfo", "MemAvailable: %zu", 1024, SIZE_MAX / 4);
  const size_t swap = read_bytes("/proc/meminfo", "SwapFree: %zu", 1024, 0);
  /* A container's limit, in either version of control groups. */
  size_t limit = read_bytes("/sys/fs/cgroup/memory/memory.limit_in_bytes", "%zu", 1, SIZE_MAX);
  limit = read_bytes("/sys/fs/cgroup/memory.max", "%zu", 1, limit);
  const size_t used = read_bytes("/proc/self/status", "RssAnon: %zu", 1024, 0);
  const size_t left = limit > used ? limit - used : 0;
  return left < memory + swap ? left : memory + swap;
}

/* Counts a large block, unless there is no room for it. */
static int reserve(size_t bytes) {
  pthread_mutex_lock(&mutex);
  const int is_watched = taken + bytes > kWatchedFrom;
  if (is_watched && taken <= kWatchedFrom) most_taken = kept + available();
  const int has_room = !is_watched || taken + bytes <= most_taken;
  if (has_room) taken += bytes;
  pthread_mutex_unlock(&mutex);
  return has_room;
}

static void unreserve(size_t bytes) {
  pthread_mutex_lock(&mutex);
  taken -= bytes;
  pthread_mutex_unlock(&mutex);
}

static int is_pooled(size_t bytes) { return bytes > kSmallest && bytes <= kMostKept; }

/* The index of the smallest of the pool's sizes that holds this many bytes. */
static int size_for(size_t bytes) {
  const int doublings = 63 - __builtin_clzl(bytes - 1);
  return doublings * kSizesPerDoubling + (int)((bytes - 1) >> (doublings - 2) & 3) + 1;
}

static size_t bytes_of(int size) {
  return (size_t)(4 + size % kSizesPerDoubling) << (size / kSizesPerDoubling - 2);
}

static Header* pop(int size) {
  Header* block = pool[size];
  if (block) pool[size] = block->next, kept -= block->bytes;
  return block;
}

/* Generated code does not test for null, so a failed allocation ends the call here. */
static Header* obtain(size_t bytes) {
  if (is_pooled(bytes)) bytes = bytes_of(size_for(bytes));
  if (bytes > PTRDIFF_MAX || (bytes > kSmallest && !reserve(bytes))) jaxbind_out_of_memory();
  Header* block = 0;
  if (is_pooled(bytes)) {
    pthread_mutex_lock(&mutex);
    block = pop(size_for(bytes));
    pthread_mutex_unlock(&mutex);
  }
  if (!block && !(block = malloc(sizeof(Header) + bytes))) {
    if (bytes > kSmallest) unreserve(bytes);
    jaxbind_out_of_memory();
  }
  block->bytes = bytes;
  return block;
}

static void recycle(Header* block) {
  if (block->bytes > kSmallest) unreserve(block->bytes);
  if (!is_pooled(block->bytes)) return free(block);
  const int size = size_for(block->bytes);
  pthread_mutex_lock(&mutex);
  for (int other = kSizes - 1; kept + block->bytes > kMostKept; other -= !pool[other])
    free(pop(other));
  block->next = pool[size];
  pool[size] = block, kept += block->bytes;
  pthread_mutex_unlock(&mutex);
}

/* generation.py sends the generated code's calls of malloc and the like to the next four. */
void* jaxbind_malloc(size_t bytes) {
  Header* block = obtain(bytes);
  block->next = in_use, block->link = &in_use;
  if (in_use) in_use->link = &block->next;
  in_use = block;
  return block + 1;
}

void jaxbind_free(void* memory) {
  if (!memory) return;
  Header* block = (Header*)memory - 1;
  *block->link = block->next;
  if (block->next) block->next->link = block->link;
  recycle(block);
}

void* jaxbind_calloc(size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) jaxbind_out_of_memory();
  return memset(jaxbind_malloc(bytes), 0, bytes);
}

void* jaxbind_realloc(void* memory, size_t bytes) {
  const size_t held = memory ? ((Header*)memory - 1)->bytes : 0;
  if (memory && bytes <= held) return memory;
  void* larger = jaxbind_malloc(bytes);
  if (memory) memcpy(larger, memory, held), jaxbind_free(memory);
  return larger;
}

SHARED void* memory_mark(void) { return in_use; }

SHARED void memory_release(void* mark) {
  while (in_use != mark) jaxbind_free(in_use + 1);
}
