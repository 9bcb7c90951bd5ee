/* The functions of Numba's runtime that the IR of internals.py calls, in a form that Enzyme can
 * differentiate. All of them are inlined, so only one branch on a `kind` is left. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "../support/substitutes.c"

__attribute__((noreturn)) void jaxbind_stop(void);

/* The owner of an array's or a list's memory. A derivative runs on one thread, so the count is a
 * plain integer, and LLVM removes most owners altogether. */
typedef struct {
  int64_t references;
  void* data;
} Owner;

Owner* NRT_MemInfo_alloc(int64_t bytes) {
  Owner* owner = malloc(sizeof *owner);
  owner->references = 1, owner->data = malloc(bytes);
  return owner;
}

/* Numba's IR never relies on more alignment than an element's. */
Owner* NRT_MemInfo_alloc_aligned(int64_t bytes, uint32_t to) { return NRT_MemInfo_alloc(bytes); }
Owner* NRT_MemInfo_new_varsize(int64_t bytes) { return NRT_MemInfo_alloc(bytes); }

/* The destructor would release the arrays in a list. They are freed when the pass ends. */
Owner* NRT_MemInfo_new_varsize_dtor(int64_t bytes, void* destructor) {
  return NRT_MemInfo_alloc(bytes);
}

void* NRT_MemInfo_data_fast(Owner* owner) { return owner->data; }
void* NRT_Allocate(int64_t bytes) { return malloc(bytes); }
void NRT_Free(void* memory) { free(memory); }

/* A list or a set that grows gets new memory, and copies its items there. A set's old memory is
 * freed when the pass ends. */
void* NRT_MemInfo_varsize_alloc(Owner* owner, int64_t bytes) { return owner->data = malloc(bytes); }
void NRT_MemInfo_varsize_free(Owner* owner, void* old) {}

/* The arguments have no owner. */
void NRT_incref(Owner* owner) {
  if (owner) ++owner->references;
}

void NRT_decref(Owner* owner) {
  if (owner && !--owner->references) free(owner->data), free(owner);
}

/* internals.py calls these in place of LLVM's memcpy and memset. */
#define LOOPS(name, T)                                                             \
  void jaxbind_memcpy_##name(T* to, const T* from, uint64_t bytes, _Bool unused) { \
    for (uint64_t i = 0; i < bytes / sizeof(T); ++i) to[i] = from[i];              \
  }                                                                                \
  void jaxbind_memset_##name(T* to, char zero, uint64_t bytes, _Bool unused) {     \
    for (uint64_t i = 0; i < bytes / sizeof(T); ++i) to[i] = 0;                    \
  }
LOOPS(double, double)
LOOPS(float, float)
LOOPS(i64, int64_t)
LOOPS(i32, int32_t)

/* The function's own run has shown that no copy is needed. So each new stride is the distance from
 * the first element to the one that comes that axis's number of elements later, in C order. */
int numba_attempt_nocopy_reshape(int64_t rank, const int64_t* shape, const int64_t* strides,
                                 int64_t new_rank, const int64_t* new_shape, int64_t* new_strides,
                                 int64_t item_size, int is_by_columns) {
  int is_in_order = 1;
  int64_t bytes = item_size, later = 1;
  for (int64_t d = rank - 1; d >= 0; bytes *= shape[d--])
    is_in_order &= shape[d] == 1 || strides[d] == bytes;
  for (int64_t d = new_rank - 1; d >= 0; later *= new_shape[d--]) {
    new_strides[d] = later * item_size;
    if (is_in_order || !bytes) continue;
    int64_t distance = 0;
    for (int64_t e = rank - 1, rest = later; e >= 0; rest /= shape[e--])
      distance += rest % shape[e] * strides[e];
    new_strides[d] = distance;
  }
  return 1;
}

void numba_gil_ensure(void* state) {}
void Py_FatalError(const char* message) { jaxbind_stop(); }
int numba_fatal_error(void) { jaxbind_stop(); }

double numba_gamma(double x) { return jaxbind_tgamma(x); }
float numba_gammaf(float x) { return jaxbind_tgammaf(x); }
double numba_ldexp(double x, int exponent) { return x * exp2(exponent); }
float numba_ldexpf(float x, int exponent) { return (float)(x * exp2(exponent)); }

void numba_cpow(double _Complex* z, double _Complex* exponent, double _Complex* power) {
  *power = jaxbind_cpow(*z, *exponent);
}

/* Runs the statements with T and NAMED for the precision that `kind` names. */
void jaxbind_complex_algebra(void); /* has no definition, so the function is refused */
#define NAMED(single, twice) _Generic((T)0, float: single, double: twice)
#define CBLAS(name) NAMED(jaxbind_cblas_s##name, jaxbind_cblas_d##name)
#define LAPACK(name) NAMED(jaxbind_s##name##_, jaxbind_d##name##_)
#define FOR_KIND(...)                                    \
  if (kind == 'd') { typedef double T; __VA_ARGS__; }    \
  else if (kind == 's') { typedef float T; __VA_ARGS__; } \
  else jaxbind_complex_algebra()

int numba_xxdot(char kind, char conjugates, int64_t n, void* x, void* y, void* result) {
  FOR_KIND(*(T*)result = CBLAS(dot)(n, x, 1, y, 1));
  return 0;
}

int numba_xxnrm2(char kind, int64_t n, void* x, int64_t step, void* result) {
  FOR_KIND(*(T*)result = sqrt(CBLAS(dot)(n, x, step, x, step)));
  return 0;
}

/* Numba passes only 1 for alpha and 0 for beta, and memory for the result that it has not set. */
#define PRODUCT(m, n, k, left, right, result)                        \
  FOR_KIND(for (int64_t j = 0; j < (n); ++j) for (int64_t i = 0; i < (m); ++i) { \
    T sum = 0;                                                       \
    for (int64_t l = 0; l < (k); ++l) sum += ((T*)a)[left] * ((T*)b)[right]; \
    ((T*)c)[result] = sum;                                           \
  })

int numba_xxgemv(char kind, char of_a, int64_t m, int64_t n, void* alpha, void* a, int64_t lda,
                 void* b, void* beta, void* c) {
  const int flips = is_transposed(&of_a);
  PRODUCT(flips ? n : m, 1, flips ? m : n, flips ? l + i * lda : i + l * lda, l, i);
  return 0;
}

int numba_xxgemm(char kind, char of_a, char of_b, int64_t m, int64_t n, int64_t k, void* alpha,
                 void* a, int64_t lda, void* b, int64_t ldb, void* beta, void* c, int64_t ldc) {
  PRODUCT(m, n, k, is_transposed(&of_a) ? l + i * lda : i + l * lda,
          is_transposed(&of_b) ? j + l * ldb : l + j * ldb, i + j * ldc);
  return 0;
}

int numba_xgesv(char kind, int64_t n, int64_t count, void* a, int64_t lda, int* pivots, void* b,
                int64_t ldb) {
  int size = n, columns = count, a_step = lda, b_step = ldb, info = 0;
  FOR_KIND(LAPACK(gesv)(&size, &columns, a, &a_step, pivots, b, &b_step, &info));
  return info;
}

int numba_xxgetrf(char kind, int64_t m, int64_t n, void* a, int64_t lda, int* pivots) {
  int rows = m, columns = n, step = lda, info = 0;
  FOR_KIND(LAPACK(getrf)(&rows, &columns, a, &step, pivots, &info));
  return info;
}

/* Replaces the factors by the inverse, which it finds by solving for the identity. */
int numba_ez_xxgetri(char kind, int64_t n, void* a, int64_t lda, int* pivots) {
  int size = n, step = lda, info = 0;
  FOR_KIND(
      T* factors = malloc(n * lda * sizeof(T));
      for (int64_t j = 0; j < n; ++j) for (int64_t i = 0; i < n; ++i)
        factors[i + j * lda] = ((T*)a)[i + j * lda], ((T*)a)[i + j * lda] = i == j;
      LAPACK(getrs)("n", &size, &size, factors, &step, pivots, a, &step, &info);
      NRT_Free(factors));
  return info;
}

int numba_xxpotrf(char kind, char half, int64_t n, void* a, int64_t lda) {
  int size = n, step = lda, info = 0;
  FOR_KIND(LAPACK(potrf)(&half, &size, a, &step, &info));
  return info;
}
