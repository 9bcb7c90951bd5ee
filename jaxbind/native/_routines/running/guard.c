/* Turns `exit`, `stop` and the like into a failed call. The linker's --wrap sends the library's
 * own calls of each NAME to __wrap_NAME. Outside a guarded call, they end the process as before. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPORTED __attribute__((visibility("default")))
#define STOPS EXPORTED __attribute__((noreturn))

static __thread jmp_buf* jaxbind_target;
static __thread char jaxbind_reason[600];

/* In Python, the supervisor runs the calls in place of `jaxbind_guard`, and sets this. It returns
 * only if this thread is in no such call. */
EXPORTED void (*jaxbind_on_stop)(const char* reason);

/* Likewise. While a callback runs, what the thread allocates or opens is not the routine's. */
EXPORTED void (*jaxbind_on_pause)(int is_paused);

EXPORTED void jaxbind_pause(int is_paused) {
  if (jaxbind_on_pause) jaxbind_on_pause(is_paused);
}

static void leave_guard(jmp_buf* const* outer) { jaxbind_target = *outer; }

/* Returns why `work` stopped, or NULL. */
EXPORTED const char* jaxbind_guard(void (*work)(void*), void* job) {
  jmp_buf here;
  /* The cleanup also runs when a C++ exception passes. */
  jmp_buf* const outer __attribute__((cleanup(leave_guard))) = jaxbind_target;
  jaxbind_target = &here;
  if (_setjmp(here)) return jaxbind_reason;
  work(job);
  return 0;
}

#ifdef __linux__
void __real_exit(int) __attribute__((noreturn));
#else
#define __real_exit exit
#endif

static __attribute__((noreturn)) void stop(int status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(jaxbind_reason, sizeof jaxbind_reason, format, values);
  va_end(values);
  if (jaxbind_on_stop) jaxbind_on_stop(jaxbind_reason);
  if (jaxbind_target) _longjmp(*jaxbind_target, 1);
  fprintf(stderr, "%s\n", jaxbind_reason);
  __real_exit(status);
}

STOPS void jaxbind_stop(const char* reason) { stop(1, "%s", reason); }

#ifdef __linux__
static __attribute__((noreturn)) void stop_with(const char* statement, const char* text, size_t n) {
  stop(1, "the routine reached `%s%s%.*s`", statement, n ? " " : "", (int)n, text ? text : "");
}

STOPS void __wrap_exit(int status) { stop(status, "the routine called exit(%d)", status); }
STOPS void __wrap_abort(void) { stop(134, "the routine called abort()"); }
STOPS void __wrap___assert_fail(const char* claim, const char* file, unsigned line) {
  stop(134, "%s:%u: the assertion `%s` does not hold", file, line, claim);
}

STOPS void __wrap__gfortran_stop_string(const char* text, size_t n) { stop_with("stop", text, n); }
STOPS void __wrap__gfortran_error_stop_string(const char* text, size_t n) {
  stop_with("error stop", text, n);
}
STOPS void __wrap__gfortran_stop_numeric(int code) { stop(code, "the routine reached `stop %d`", code); }
STOPS void __wrap__gfortran_error_stop_numeric(int code) {
  stop(code, "the routine reached `error stop %d`", code);
}
STOPS void __wrap__gfortran_exit_i4(const int* status) { __wrap_exit(status ? *status : 0); }
STOPS void __wrap__gfortran_abort(void) { __wrap_abort(); }

#define FORMAT(message)                               \
  char message[300];                                  \
  va_list values;                                     \
  va_start(values, format);                           \
  vsnprintf(message, sizeof message, format, values); \
  va_end(values)

STOPS void __wrap__gfortran_runtime_error(const char* format, ...) {
  FORMAT(message);
  stop(2, "%s", message);
}
STOPS void __wrap__gfortran_runtime_error_at(const char* where, const char* format, ...) {
  FORMAT(message);
  stop(2, "%s: %s", where, message);
}
STOPS void __wrap__gfortran_os_error(const char* message) { stop(1, "%s", message); }
STOPS void __wrap__gfortran_os_error_at(const char* where, const char* format, ...) {
  FORMAT(message);
  stop(1, "%s: %s", where, message);
}

/* flang's */
STOPS void __wrap__FortranAStopStatement(int code, _Bool is_error) {
  stop(code, "the routine reached `%sstop %d`", is_error ? "error " : "", code);
}
STOPS void __wrap__FortranAStopStatementText(const char* text, size_t n, _Bool is_error) {
  stop_with(is_error ? "error stop" : "stop", text, n);
}
STOPS void __wrap__FortranAExit(int status) { __wrap_exit(status); }
#endif
