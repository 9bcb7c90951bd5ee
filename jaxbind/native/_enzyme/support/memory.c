/* All the memory that generated code asks for: its tapes, and the routine's own temporaries.
 *
 * Enzyme never frees some of it, and neither does a routine that stops. Such code has no globals,
 * so all that is still allocated after a call can be freed. Large freed blocks are kept in a pool:
 * malloc would return them to the system, and the next gradient would page them in again. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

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

static Header* obtain(size_t bytes) {
  Header* block = 0;
  if (is_pooled(bytes)) {
    const int size = size_for(bytes);
    bytes = bytes_of(size);
    pthread_mutex_lock(&mutex);
    block = pop(size);
    pthread_mutex_unlock(&mutex);
  }
  if (!block && bytes <= PTRDIFF_MAX) block = malloc(sizeof(Header) + bytes);
  if (block) block->bytes = bytes;
  return block;
}

static void recycle(Header* block) {
  if (!is_pooled(block->bytes)) return free(block);
  const int size = size_for(block->bytes);
  pthread_mutex_lock(&mutex);
  for (int other = kSizes - 1; kept + block->bytes > kMostKept; other -= !pool[other])
    free(pop(other));
  block->next = pool[size];
  pool[size] = block, kept += block->bytes;
  pthread_mutex_unlock(&mutex);
}

void* jaxbind_memory_take(size_t bytes) {
  Header* block = obtain(bytes);
  if (!block) return 0;
  block->next = in_use, block->link = &in_use;
  if (in_use) in_use->link = &block->next;
  in_use = block;
  return block + 1;
}

void jaxbind_memory_free(void* memory) {
  if (!memory) return;
  Header* block = (Header*)memory - 1;
  *block->link = block->next;
  if (block->next) block->next->link = block->link;
  recycle(block);
}

void* jaxbind_memory_grow(void* memory, size_t bytes) {
  const size_t held = memory ? ((Header*)memory - 1)->bytes : 0;
  if (memory && bytes <= held) return memory;
  void* larger = jaxbind_memory_take(bytes);
  if (larger && memory) memcpy(larger, memory, held), jaxbind_memory_free(memory);
  return larger;
}

void jaxbind_memory_collect(void) {
  while (in_use) jaxbind_memory_free(in_use + 1);
}
