/* Catches a routine that writes where its roles and extents say that it does not. */

/* A signalling NaN in either precision, so that even adding to it changes its bits. */
static const union { uint64_t word; unsigned char bytes[8]; } MARKER = {0x7FF4A5A57FA5A5A5};

/* Hashes of the extents and static integers for which a call has passed the tests. If two share a
 * place, they are merely tested again. */
static uint64_t jaxbind_passed[1024];

/* The name of a single number with the role "in" that the running call has changed. */
static __thread const char* overwritten __attribute__((unused));

INLINE uint64_t signature_of(const int64_t* values, size_t count) {
  uint64_t hash = 1;
  for (size_t i = 0; i < count; ++i) hash = (hash + (uint64_t)values[i]) * 0x9E3779B97F4A7C15;
  return hash | 1;
}

INLINE int has_passed(uint64_t signature) {
  return __atomic_load_n(&jaxbind_passed[signature >> 54], __ATOMIC_RELAXED) == signature;
}

INLINE void record_pass(uint64_t signature) {
  __atomic_store_n(&jaxbind_passed[signature >> 54], signature, __ATOMIC_RELAXED);
}

/* Memory that lasts as long as the call, and starts with any values. */
INLINE char* uninitialised(State* state, size_t bytes) {
  Block* block = malloc(sizeof(Block) + bytes);
  if (!block) return 0;
  block->next = state->blocks;
  state->blocks = block;
  return (char*)(block + 1);
}

INLINE void* copy_of(State* state, const char* name, const void* given, size_t bytes) {
  if (state->failed) return 0;
  char* own = uninitialised(state, bytes);
  if (!own) return fail(state, "there is no memory for %s", name), (void*)0;
  return bytes ? memcpy(own, given, bytes) : own;
}

RARE void fail_as_written(State* state, const char* name) {
  fail(state, "the routine wrote to %s, which it should only read. In parameters=, make it "
              "\"inout\", or \"out\" or \"status\" if its first value does not matter", name);
}

INLINE void require_unchanged(State* state, const char* name, const void* own, const void* given,
                              size_t bytes) {
  if (own != given && bytes && memcmp(own, given, bytes)) fail_as_written(state, name);
}

typedef struct Retained {
  struct Retained* newer;
  Block* blocks;
  size_t bytes;
} Retained;

/* Keeps the call's memory, since a set-up routine may have stored addresses in it. One that is
 * called again and again must not fill the memory, so the oldest calls' is freed in the end. */
RARE void retain(State* state, size_t bytes) {
  enum { MOST_BYTES = 256 << 20, LEAST_BYTES_OF_A_CALL = 16 << 10 };
  static struct { char is_locked; Retained *oldest, *newest; size_t bytes; } jaxbind_retained;
  Retained* const added = malloc(sizeof(Retained));
  if (!added) return (void)fail(state, "there is no memory to keep its arguments");
  *added = (Retained){0, state->blocks, bytes + LEAST_BYTES_OF_A_CALL};
  state->blocks = 0;
  __typeof__(jaxbind_retained)* const all = &jaxbind_retained;
  while (__atomic_test_and_set(&all->is_locked, __ATOMIC_ACQUIRE)) {}
  *(all->newest ? &all->newest->newer : &all->oldest) = added;
  all->newest = added, all->bytes += added->bytes;
  while (all->bytes > MOST_BYTES && all->oldest != added) {
    Retained* const oldest = all->oldest;
    all->oldest = oldest->newer, all->bytes -= oldest->bytes;
    release(&(State){.blocks = oldest->blocks});
    free(oldest);
  }
  __atomic_clear(&all->is_locked, __ATOMIC_RELEASE);
}

INLINE size_t band_size(size_t bytes) { return 4096 + (size_t)least(bytes, 1 << 20) / 64 * 64; }

RARE void mark(char* start, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) start[i] = (char)MARKER.bytes[(uintptr_t)(start + i) % 8];
}

RARE size_t count_marked(const char* start, size_t bytes) {
  size_t count = 0;
  for (size_t i = 0; i < bytes; ++i)
    count += (unsigned char)start[i] == MARKER.bytes[(uintptr_t)(start + i) % 8];
  return count;
}

/* A copy of an array with a guard band on each side. Far more memory follows it, so that a long
 * overrun harms nothing. That costs nothing unless it is touched. */
RARE void* between_bands(State* state, const char* name, const void* given, size_t bytes) {
  if (state->failed) return 0;
  const size_t band = band_size(bytes), needed = bytes + 2 * band;
  char* start = uninitialised(state, needed + 2 * bytes + (64 << 20));
  if (!start) start = uninitialised(state, needed);
  if (!start) return fail(state, "there is no memory for %s", name), (void*)0;
  mark(start, band);
  mark(start + band + bytes, band);
  return bytes ? memcpy(start + band, given, bytes) : start + band;
}

RARE void require_intact_bands(State* state, const char* name, const char* own, size_t bytes) {
  const size_t band = band_size(bytes);
  if (count_marked(own + bytes, band) < band)
    fail(state, "the routine wrote past the end of %s. Give it larger extents in parameters=, or "
                "check the sizes that the routine is told", name);
  if (count_marked(own - band, band) < band)
    fail(state, "the routine wrote before the start of %s. Check the indices that it uses", name);
}

/* For a marked array whose role "out" was inferred. If the routine has not touched it, as after an
 * error, nothing is learnt: it becomes zeros, and this returns 0. */
RARE int is_filled(State* state, const char* name, char* own, size_t bytes, size_t item_size) {
  size_t unwritten = 0;
  for (size_t i = 0; i < bytes; i += item_size)
    unwritten += count_marked(own + i, item_size) == item_size ? item_size : 0;
  if (unwritten == bytes && bytes) return memset(own, 0, bytes), 0;
  if (unwritten)
    fail(state, "the routine wrote only %zu of the %zu elements of %s. In parameters=, make it "
                "\"out\" if the rest may be zeros, or \"inout\" to pass them in",
         (bytes - unwritten) / item_size, bytes / item_size, name);
  return 1;
}
