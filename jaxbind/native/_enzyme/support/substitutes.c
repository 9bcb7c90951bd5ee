/* Functions that Enzyme has no rule for, or a wrong one. externals.py puts these in their place. */
#include "blas.c"
#include "complex.c"
#include "fortran.c"
#include "lapack.c"

/* Each gamma function is its own Taylor polynomial around a copy of x that Enzyme takes for a
 * constant: the value is exact, and so are the first two derivatives. */
#define INACTIVE(name) double jaxbind_inactive_##name(double) __attribute__((const, nothrow))

INACTIVE(copy); /* these are in inactive.c */
INACTIVE(lgamma);
INACTIVE(tgamma);
INACTIVE(digamma);
INACTIVE(trigamma);

static double taylor(double value, double slope, double curvature, double step) {
  return __builtin_isfinite(value) ? value + step * (slope + step * (curvature / 2)) : value;
}

double jaxbind_lgamma(double x) {
  const double at = jaxbind_inactive_copy(x);
  return taylor(jaxbind_inactive_lgamma(at), jaxbind_inactive_digamma(at),
                jaxbind_inactive_trigamma(at), x - at);
}

double jaxbind_tgamma(double x) {
  const double at = jaxbind_inactive_copy(x), psi = jaxbind_inactive_digamma(at);
  return jaxbind_inactive_tgamma(at) *
         taylor(1, psi, psi * psi + jaxbind_inactive_trigamma(at), x - at);
}

float jaxbind_lgammaf(float x) { return (float)jaxbind_lgamma(x); }
float jaxbind_tgammaf(float x) { return (float)jaxbind_tgamma(x); }

/* Enzyme differentiates memmove as if its ranges did not overlap, so this copies through a buffer.
 * The second length is hidden from LLVM, which would otherwise merge the copies into a memmove. */
__SIZE_TYPE__ jaxbind_inactive_length(__SIZE_TYPE__) __attribute__((const, nothrow));

__attribute__((always_inline)) void jaxbind_memmove(void* to, void* from, __SIZE_TYPE__ bytes) {
  void* between = __builtin_malloc(bytes);
  __builtin_memcpy(between, from, bytes);
  __builtin_memcpy(to, between, jaxbind_inactive_length(bytes));
  __builtin_free(between);
}

/* A checked derivative runs the routine's code several times, so it prints nothing. */
int jaxbind_printf(const char* format, ...) { return 0; }
int jaxbind_fprintf(void* file, const char* format, ...) { return 0; }
int jaxbind_vprintf(const char* format, void* values) { return 0; }
int jaxbind_vfprintf(void* file, const char* format, void* values) { return 0; }
int jaxbind_puts(const char* text) { return 0; }
int jaxbind_fputs(const char* text, void* file) { return 0; }
int jaxbind_putchar(int character) { return character; }
int jaxbind_putc(int character, void* file) { return character; }
int jaxbind_fputc(int character, void* file) { return character; }
size_t jaxbind_fwrite(const void* data, size_t size, size_t count, void* file) { return count; }
int jaxbind_fflush(void* file) { return 0; }
