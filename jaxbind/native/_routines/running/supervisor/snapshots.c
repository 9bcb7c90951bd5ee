/* A snapshot holds a library's variables, and the blocks that belong to them. Those are the blocks
 * that its own code has allocated, and those of its runtime to which the variables lead. They keep
 * their addresses while a snapshot has them. The caller of each function holds the library alone.
 */
#include "supervisor.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MIN_DISCARDED = 1 << 18 };

/* Memory that is all zeros has no copy, since old code declares far more than it ever touches. */
typedef struct {
  char *start, *copy;
  size_t size;
  int is_anonymous;
  Block* block; /* if it is no range of variables */
} Piece;

struct Snapshot {
  Library* library;
  uint64_t serial;
  size_t n_ranges, n_pieces;
  Piece* pieces;
  int is_complete; /* there was enough memory */
};

typedef uintptr_t __attribute__((may_alias)) Word;

static const Word* first_word(const char* start) {
  return (const Word*)(((uintptr_t)start + 7) & ~(uintptr_t)7);
}

#define EACH_WORD(word, start, size) \
  for (const Word* word = first_word(start); (const char*)(word + 1) <= (start) + (size); ++word)

/* The blocks that are still to be looked at. A chain of them may be too long for a recursion. */
typedef struct {
  const Library* library;
  uint64_t visit;
  Block** waiting;
  size_t count, capacity;
} Search;

/* Returns the block at that address, if there is one, and queues it the first time. */
static Block* reach(Search* search, uintptr_t word) {
  Block* const block = word > 4096 && word % 8 == 0 ? find_block(search->library, (void*)word) : 0;
  if (!block || block->visit == search->visit) return block;
  if (search->count == search->capacity) {
    search->capacity = 2 * search->capacity + 16;
    search->waiting = realloc(search->waiting, search->capacity * sizeof(Block*));
  }
  block->visit = search->visit;
  return search->waiting[search->count++] = block;
}

static Block* next_block(Search* search) {
  if (search->count) return search->waiting[--search->count];
  free(search->waiting);
  return 0;
}

/* Gives a new `visit` to the blocks to which these ranges or the library's own blocks lead. */
static uint64_t mark_reachable(const Library* library, size_t first_range, Block* blocks) {
  Search search = {.library = library, .visit = next_serial()};
  for (const Range* each = library->ranges + first_range;
       each < library->ranges + library->n_ranges; ++each)
    EACH_WORD(word, each->start, each->size) reach(&search, *word);
  for (Block* block = blocks; block; block = block->next_listed)
    if (block->is_own && !block->is_freed) reach(&search, (uintptr_t)block->start);
  for (const Block* block; (block = next_block(&search));)
    if (!block->is_freed) EACH_WORD(word, block->start, block->size) reach(&search, *word);
  return search.visit;
}

static int is_zero(const char* start, size_t size) {
  return !size || (!*start && !memcmp(start, start + 1, size - 1));
}

static void add_piece(Snapshot* snapshot, Piece piece, int is_zeros) {
  if (!is_zeros && (piece.copy = malloc(piece.size))) memcpy(piece.copy, piece.start, piece.size);
  if (!is_zeros && !piece.copy) snapshot->is_complete = 0;
  const size_t count = snapshot->n_pieces++;
  if (!(count & (count - 1)))
    snapshot->pieces = realloc(snapshot->pieces, 2 * (count + 1) * sizeof piece);
  snapshot->pieces[count] = piece;
  if (piece.block) ++piece.block->pins;
}

static void add_range(Snapshot* snapshot, Range range) {
  const uintptr_t page = (uintptr_t)getpagesize();
  char* const end = range.start + range.size;
  for (char *start = range.start, *next; start < end; start = next) {
    int is_zeros = -1;
    for (next = start; next < end && !(next == range.anonymous && next > start);) {
      char* const boundary = (char*)(((uintptr_t)next + page) & ~(page - 1));
      char* const after = boundary < end ? boundary : end;
      const int is_page_zero = is_zero(next, (size_t)(after - next));
      if (next > start && is_page_zero != is_zeros) break;
      is_zeros = is_page_zero, next = after;
    }
    add_piece(snapshot, (Piece){start, 0, (size_t)(next - start), start >= range.anonymous, 0},
              is_zeros);
  }
}

/* Adds the parts that were attached since it was made. Returns 0 if there is no memory for them. */
EXPORTED int jaxbind_extend(Snapshot* snapshot) {
  const Library* const library = snapshot->library;
  Block* const blocks = list_blocks(library);
  const uint64_t visit =
      blocks ? mark_reachable(library, snapshot->n_ranges, snapshot->n_ranges ? 0 : blocks) : 0;
  for (size_t i = 0; i < snapshot->n_pieces; ++i)
    if (snapshot->pieces[i].block) snapshot->pieces[i].block->visit = 0;
  for (Block* block = blocks; block; block = block->next_listed)
    if (block->visit == visit && !block->is_freed)
      add_piece(snapshot, (Piece){block->start, 0, block->size, 0, block},
                is_zero(block->start, block->size));
  while (snapshot->n_ranges < library->n_ranges)
    add_range(snapshot, library->ranges[snapshot->n_ranges++]);
  return snapshot->is_complete;
}

/* It is empty until it is extended. */
EXPORTED Snapshot* jaxbind_new_snapshot(Library* library) {
  Snapshot* const snapshot = malloc(sizeof(Snapshot));
  *snapshot = (Snapshot){.library = library, .serial = next_serial(), .is_complete = 1};
  return snapshot;
}

EXPORTED void jaxbind_drop(Snapshot* snapshot) {
  for (const Piece* each = snapshot->pieces; each < snapshot->pieces + snapshot->n_pieces; ++each) {
    free(each->copy);
    if (each->block && !--each->block->pins && each->block->is_freed) free_block(each->block);
  }
  free(snapshot->pieces);
  free(snapshot);
}

static void put_back(const Piece* piece, char* start, char* end) {
  if (piece->copy)
    return (void)memcpy(start, piece->copy + (start - piece->start), (size_t)(end - start));
  if (piece->is_anonymous && end - start >= MIN_DISCARDED) { /* untouched pages then cost nothing */
    const uintptr_t mask = (uintptr_t)getpagesize() - 1;
    char *const first = (char*)(((uintptr_t)start + mask) & ~mask), *const last =
                                                                        (char*)((uintptr_t)end &
                                                                                ~mask);
    if (!madvise(first, (size_t)(last - first), MADV_DONTNEED)) {
      memset(start, 0, (size_t)(first - start));
      start = last;
    }
  }
  memset(start, 0, (size_t)(end - start));
}

static void free_newer_blocks(const Snapshot* snapshot) {
  Block* const blocks = list_blocks(snapshot->library);
  for (Block* block = blocks; block; block = block->next_listed) block->saved = 0;
  for (const Piece* each = snapshot->pieces; each < snapshot->pieces + snapshot->n_pieces; ++each)
    if (each->block) each->block->saved = each;
  int needs_search = 0;
  for (const Block* block = blocks; block; block = block->next_listed)
    needs_search |= !block->saved && !block->is_own && !block->pins;
  const uint64_t visit = needs_search ? mark_reachable(snapshot->library, 0, blocks) : 0;
  for (Block *next, *block = blocks; block; block = next) {
    next = block->next_listed;
    if (block->saved) continue;
    (block->is_own || block->pins || block->visit == visit ? free_block : forget_block)(block);
  }
}

EXPORTED void jaxbind_restore(Snapshot* snapshot) {
  close_files(snapshot->library, 0, snapshot->serial);
  free_newer_blocks(snapshot);
  for (const Piece* each = snapshot->pieces; each < snapshot->pieces + snapshot->n_pieces; ++each) {
    put_back(each, each->start, each->start + each->size);
    if (each->block) each->block->is_freed = 0;
  }
}

/* Restores one variable and the blocks to which it then leads. It frees nothing. */
EXPORTED void jaxbind_restore_variable(Snapshot* snapshot, char* start, size_t size) {
  for (Block* block = list_blocks(snapshot->library); block; block = block->next_listed)
    block->saved = 0;
  for (const Piece* each = snapshot->pieces; each < snapshot->pieces + snapshot->n_pieces; ++each) {
    char *const from = each->start > start ? each->start : start, *const end =
                                                                      each->start + each->size;
    char* const to = end < start + size ? end : start + size;
    if (each->block) each->block->saved = each;
    if (from < to) put_back(each, from, to);
  }
  Search search = {.library = snapshot->library, .visit = next_serial()};
  EACH_WORD(word, start, size) reach(&search, *word);
  for (Block* block; (block = next_block(&search));) {
    if (!block->saved) continue;
    put_back(block->saved, block->start, block->start + block->size);
    block->is_freed = 0;
    EACH_WORD(word, block->start, block->size) reach(&search, *word);
  }
}

int snapshot_holds(const Snapshot* snapshot, const void* word) {
  for (size_t i = 0; snapshot && i < snapshot->n_pieces; ++i) {
    const Piece* const each = &snapshot->pieces[i];
    if (each->copy && memmem(each->copy, each->size, &word, sizeof word)) return 1;
  }
  return 0;
}

static uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

static uint64_t digest(Search* search, uint64_t hash, const char* start, size_t size) {
  const char* next = start;
  for (; next < start + size && (uintptr_t)next % 8; ++next) hash = mixed(hash, (uint8_t)*next);
  EACH_WORD(word, start, size) hash = mixed(hash, reach(search, *word) ? 1 : *word), next += 8;
  for (; next < start + size; ++next) hash = mixed(hash, (uint8_t)*next);
  return hash;
}

/* A hash of a variable and of the blocks to which it leads, but not of their addresses. */
EXPORTED uint64_t jaxbind_digest(const Library* library, const char* start, size_t size) {
  Search search = {.library = library, .visit = next_serial()};
  uint64_t hash = digest(&search, 1, start, size);
  for (const Block* block; (block = next_block(&search));)
    if (!block->is_freed) hash = digest(&search, hash, block->start, block->size);
  return hash;
}
