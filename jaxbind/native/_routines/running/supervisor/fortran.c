/* gfortran's runtime ends the process from inside a failed I/O statement, with the unit locked. So
 * each statement is given `iostat=` and `iomsg=`, and the call stops once it is over. */
#include "supervisor.h"

#ifdef __linux__
#include <dlfcn.h>
#endif

/* The start of every statement's parameters, in libgfortran.so.5. */
typedef struct IoParameters {
  int32_t flags, unit;
  const char* file;
  int32_t line;
  size_t message_size;
  char* message;
  int32_t* status;
} IoParameters;

/* The lowest two bits tell how it ended: 0, or 1 for an error, 2 and 3 for the end of a file and of
 * a record. The next three tell whether it has a label for each. */
enum { OUTCOME = 3, HAS_STATUS = 1 << 5, HAS_MESSAGE = 1 << 6, HAS_USER_DEFINED_IO = 1 << 26 };
enum { ERROR_UNIT = 0, OUTPUT_UNIT = 6 };

typedef void Operation(IoParameters*);
static Operation *real_open, *real_close, *real_inquire, *real_rewind, *real_backspace;
static Operation *real_endfile, *real_flush, *real_read, *real_read_done, *real_write;
static Operation* real_write_done;

/* Runs another statement of the runtime that has `known`, with no effect if it fails. */
static void run_on_unit(Operation* known, const char* name, int unit) {
#ifdef __linux__
  static __thread Operation* last;
  static __thread const char* last_name;
  Dl_info runtime;
  if (name != last_name && dladdr((void*)known, &runtime))
    last = (Operation*)dlsym(dlopen(runtime.dli_fname, RTLD_NOLOAD | RTLD_LAZY), last_name = name);
  int32_t status;
  IoParameters parameters[2] = {{.flags = HAS_STATUS, .unit = unit, .file = "", .status = &status}};
  if (last) last(parameters);
#else
  (void)known, (void)name, (void)unit;
#endif
}

void close_unit(int unit) { run_on_unit(real_open, "_gfortran_st_close", unit); }

static void begin(IoParameters* given, Operation* start, Operation* finish) {
  Call* const call = running_call();
  if (!call) return start(given);
  for (const Statement* each = call->statements; each < call->statements + call->n_statements;
       ++each)
    if (each->parameters->unit == given->unit && given->unit >= 0 &&
        !(each->given_flags & HAS_USER_DEFINED_IO))
      stop("%s:%d: unit %d is used by a function in its own I/O list, which would never end",
           given->file, given->line, given->unit);
  if (call->n_statements == MAX_STATEMENTS) return start(given);
  Statement* const statement = &call->statements[call->n_statements++];
  statement->parameters = given, statement->finish = finish, statement->given_flags = given->flags;
  if (!(given->flags & HAS_STATUS)) {
    given->status = &statement->status;
    if (!(given->flags & HAS_MESSAGE))
      given->message = statement->message, given->message_size = sizeof statement->message;
    given->flags |= HAS_STATUS | HAS_MESSAGE;
  }
  start(given);
}

/* The output is flushed, so that printing.c sees it before any stop. */
static void finish_innermost(Call* call) {
  Statement* const statement = &call->statements[call->n_statements - 1];
  Operation* const finish = statement->finish;
  const int unit = statement->parameters->unit;
  statement->finish = 0;
  if (finish) finish(statement->parameters);
  const int is_printing =
      finish && finish == real_write_done && (unit == OUTPUT_UNIT || unit == ERROR_UNIT);
  if (is_printing && call->n_statements == 1) run_on_unit(finish, "_gfortran_st_flush", unit);
  --call->n_statements;
}

void finish_statements(Call* call) {
  while (call->n_statements) finish_innermost(call);
}

static void end(IoParameters* given, Operation* finish) {
  Call* const call = running_call();
  if (!call || !call->n_statements || call->statements[call->n_statements - 1].parameters != given)
    return finish ? finish(given) : (void)0;
  finish_innermost(call);
  const int outcome = given->flags & OUTCOME,
            flags = call->statements[call->n_statements].given_flags;
  if (!outcome || flags & (HAS_STATUS | 2 << outcome)) return;
  size_t length = given->message_size;
  while (length && given->message[length - 1] == ' ') --length;
  stop("%s:%d: I/O on unit %d failed: %.*s", given->file, given->line, given->unit, (int)length,
       given->message);
}

static void hooked_open(IoParameters* given) {
  begin(given, real_open, 0);
  const int is_standard =
      given->unit == ERROR_UNIT || given->unit == 5 || given->unit == OUTPUT_UNIT;
  if (!(given->flags & OUTCOME) && !is_standard) add_unit(given->unit);
  end(given, 0);
}

static void hooked_close(IoParameters* given) {
  remove_unit(given->unit);
  begin(given, real_close, 0), end(given, 0);
}

static void hooked_inquire(IoParameters* given) { begin(given, real_inquire, 0), end(given, 0); }
static void hooked_rewind(IoParameters* given) { begin(given, real_rewind, 0), end(given, 0); }
static void hooked_backspace(IoParameters* given) {
  begin(given, real_backspace, 0), end(given, 0);
}
static void hooked_endfile(IoParameters* given) { begin(given, real_endfile, 0), end(given, 0); }
static void hooked_flush(IoParameters* given) { begin(given, real_flush, 0), end(given, 0); }
static void hooked_read(IoParameters* given) { begin(given, real_read, real_read_done); }
static void hooked_read_done(IoParameters* given) { end(given, real_read_done); }
static void hooked_write(IoParameters* given) { begin(given, real_write, real_write_done); }
static void hooked_write_done(IoParameters* given) { end(given, real_write_done); }

#define STATEMENT(name) {"_gfortran_st_" #name, hooked_##name, OWN | OTHER, &real_##name}

const Hook fortran_hooks[] = {
    STATEMENT(open),    STATEMENT(close),      STATEMENT(inquire),   STATEMENT(rewind),
    STATEMENT(endfile), STATEMENT(flush),      STATEMENT(read),      STATEMENT(read_done),
    STATEMENT(write),   STATEMENT(write_done), STATEMENT(backspace), {0},
};
