/* Turns `exit`, `stop` and the like into a failed call. The linker's --wrap sends the library's
 * own calls of each NAME to __wrap_NAME. Outside a guarded call, they end the process as before. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define HIDDEN __attribute__((visibility("default"), noreturn))

static __thread jmp_buf* jump_target;
static __thread char reason[400];

static void leave_guard(jmp_buf** const* place) { **place = 0; }

/* Returns why `work` stopped, or NULL. */
const char* jaxbind_guard(void (*work)(void*), void* job) {
  jmp_buf here;
  /* The cleanup also runs when a C++ exception passes. */
  jmp_buf** const place __attribute__((cleanup(leave_guard))) = &jump_target;
  *place = &here;
  if (_setjmp(here)) return reason;
  work(job);
  return 0;
}

#ifdef __linux__
void __real_exit(int) __attribute__((noreturn));

static __attribute__((noreturn)) void stop(int status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  if (jump_target) _longjmp(*jump_target, 1);
  fprintf(stderr, "%s\n", reason);
  __real_exit(status);
}

static __attribute__((noreturn)) void stop_with(const char* statement, const char* text, size_t n) {
  stop(1, "the routine reached `%s%s%.*s`", statement, n ? " " : "", (int)n, text ? text : "");
}

HIDDEN void __wrap_exit(int status) { stop(status, "the routine called exit(%d)", status); }
HIDDEN void __wrap_abort(void) { stop(134, "the routine called abort()"); }
HIDDEN void __wrap___assert_fail(const char* claim, const char* file, unsigned line) {
  stop(134, "%s:%u: the assertion `%s` does not hold", file, line, claim);
}

HIDDEN void __wrap__gfortran_stop_string(const char* text, size_t n) { stop_with("stop", text, n); }
HIDDEN void __wrap__gfortran_error_stop_string(const char* text, size_t n) {
  stop_with("error stop", text, n);
}
HIDDEN void __wrap__gfortran_stop_numeric(int code) { stop(code, "the routine reached `stop %d`", code); }
HIDDEN void __wrap__gfortran_error_stop_numeric(int code) {
  stop(code, "the routine reached `error stop %d`", code);
}
HIDDEN void __wrap__gfortran_exit_i4(const int* status) { __wrap_exit(status ? *status : 0); }
HIDDEN void __wrap__gfortran_abort(void) { __wrap_abort(); }
HIDDEN void __wrap__gfortran_runtime_error_at(const char* where, const char* format, ...) {
  char message[200];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  stop(2, "%s: %s", where, message);
}

/* flang's */
HIDDEN void __wrap__FortranAStopStatement(int code, _Bool is_error) {
  stop(code, "the routine reached `%sstop %d`", is_error ? "error " : "", code);
}
HIDDEN void __wrap__FortranAStopStatementText(const char* text, size_t n, _Bool is_error) {
  stop_with(is_error ? "error stop" : "stop", text, n);
}
HIDDEN void __wrap__FortranAExit(int status) { __wrap_exit(status); }
#endif
