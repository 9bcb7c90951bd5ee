/* The linker's --wrap sends a derivative's allocations to support.c, which all of them share. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define HIDDEN __attribute__((visibility("hidden")))

void* jaxbind_tape_malloc(size_t bytes);
void* jaxbind_tape_realloc(void* block, size_t bytes);
void jaxbind_tape_free(void* block);
void __wrap___assert_fail(const char* claim, const char* file, unsigned line); /* see guard.c */

/* Generated code does not look for null. */
static void* checked(void* block, size_t bytes) {
  if (!block && bytes) __wrap___assert_fail("there is memory for the derivative", "tape", 0);
  return block;
}

HIDDEN void* __wrap_malloc(size_t bytes) { return checked(jaxbind_tape_malloc(bytes), bytes); }
HIDDEN void __wrap_free(void* block) { jaxbind_tape_free(block); }

HIDDEN void* __wrap_realloc(void* block, size_t bytes) {
  return checked(jaxbind_tape_realloc(block, bytes), bytes);
}

HIDDEN void* __wrap_calloc(size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) return 0;
  void* block = jaxbind_tape_malloc(bytes);
  return block ? memset(block, 0, bytes) : 0;
}
