/* The supervisor: one library in each process, which runs every call of a routine.
 *
 *   calls.c      runs a call, and ends it if the routine stops
 *   hooks.c      sends a loaded library's calls of the C and Fortran runtimes to the files below
 *   heap.c       knows the blocks that a library has allocated
 *   snapshots.c  saves and restores a library's variables, with those blocks
 *   files.c      knows the files that it has opened
 *   fortran.c    turns an error in one of gfortran's I/O statements into a stop
 *   printing.c   remembers what it has printed last
 *
 * Without Linux's loader, only calls.c does anything. Python calls what is EXPORTED. */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

typedef struct Snapshot Snapshot;

typedef struct {
  char* start;
  size_t size;
  char* anonymous; /* from here on, no file is behind the memory */
} Range;

/* All the loaded code that shares one set of globals. __init__.py mirrors the first fields. */
typedef struct {
  int64_t epoch;             /* a caller with another epoch must be prepared first */
  int64_t stopped_by;        /* the id of a caller that has stopped, until Python has recovered */
  int64_t is_gated;          /* it has variables or a setup. Otherwise calls take no lock */
  int64_t has_thread_locals; /* they may point to blocks, and are neither seen nor restored */
  Snapshot* loaded;          /* its variables as they were loaded */
  Snapshot* start;           /* and as they were after its setup */
  pthread_rwlock_t gate;     /* calls share it. Whatever restores the variables holds it alone */
  Range* ranges;             /* where its variables are */
  size_t n_ranges;
} Library;

/* One bound routine. __init__.py mirrors it, and arrays.h its first field. */
typedef struct Caller {
  const char* (*run)(struct Caller*, void (*work)(void*), void* job);
  Library* library;
  int64_t id, epoch, is_fresh, runs_alone;
} Caller;

/* An I/O statement of gfortran's that is under way. */
typedef struct {
  struct IoParameters* parameters;
  void (*finish)(struct IoParameters*);
  int32_t given_flags, status;
  char message[256];
} Statement;

enum { MAX_STATEMENTS = 8, MAX_PRINTED = 1000 };

/* What a thread is doing in a library: running a routine, or holding it for Python. */
typedef struct Call {
  struct Call* outer;
  Library* library;
  enum { RUNNING, PAUSED, LOADING, HOLDING } kind;
  int has_lock, n_statements;
  uint64_t id; /* 0 until it needs one */
  size_t n_printed;
  jmp_buf exit;
  Statement statements[MAX_STATEMENTS];
  char printed[MAX_PRINTED];
} Call;

extern __thread Call* current;

static inline Call* running_call(void) {
  Call* const call = current;
  return call && call->kind == RUNNING ? call : 0;
}

uint64_t next_serial(void);
uint64_t id_of(Call* call);
/* Ends this thread's running call. Returns only if there is none. */
void stop(const char* format, ...);

/* The code that a hook is for. */
enum { OWN = 1, RUNTIME = 2, OTHER = 4, FLANG = 8, ALL = OWN | RUNTIME | OTHER };

typedef struct {
  const char* name;
  void* replacement;
  int users;
  void* original; /* if not NULL, the address of a variable that gets the function replaced */
} Hook;

/* Each ends with an empty entry. */
extern const Hook exit_hooks[], heap_hooks[], file_hooks[], fortran_hooks[], printing_hooks[];

/* A block from `malloc`. */
typedef struct Block {
  char* start;
  size_t size;
  Library* library;
  uint64_t call;
  int is_own;   /* the library's own code allocated it, not its runtime, which may keep it */
  int pins;     /* how many snapshots have it. Its memory is kept until none has */
  int is_freed; /* though its memory is still kept */
  uint64_t visit;
  const void* saved; /* while a snapshot is restored, its piece there */
  struct Block *next_in_bucket, *previous, *next, *next_listed;
} Block;

Block* find_block(const Library* library, const void* start);
Block* list_blocks(const Library* library); /* linked by `next_listed` */
void free_block(Block* block);
void forget_block(Block* block);
void free_blocks_of(const Call* call);
void unlock_heap_after_fork(void);

int snapshot_holds(const Snapshot* snapshot, const void* word);
EXPORTED void jaxbind_restore(Snapshot* snapshot);

void add_unit(int unit);
void remove_unit(int unit);
void close_unit(int unit);
/* Those of one call, or with `call` 0 those that were opened after `serial`. */
void close_files(const Library* library, uint64_t call, uint64_t serial);

void finish_statements(Call* call);
