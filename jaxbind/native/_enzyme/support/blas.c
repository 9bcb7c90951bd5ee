/* The commonest BLAS routines as loops. Enzyme has rules for them, but its reverse mode is wrong if
 * their arguments are overwritten later. This file includes itself, once for each precision. */
#ifndef T
#include <stddef.h>

static int is_transposed(const char* option) { return (*option | 32) != 'n'; }
static ptrdiff_t at(ptrdiff_t i, int n, int step) { return (step < 0 ? i + 1 - n : i) * step; }
enum { kRowMajor = 101, kAsItIs = 111 }; /* CBLAS's */

#define T float
#define BLAS(name) jaxbind_s##name##_
#define CBLAS(name) jaxbind_cblas_s##name
#include "blas.c"
#define T double
#define BLAS(name) jaxbind_d##name##_
#define CBLAS(name) jaxbind_cblas_d##name
#include "blas.c"
#else

T CBLAS(dot)(int n, const T* x, int dx, const T* y, int dy) {
  T sum = 0;
  for (int i = 0; i < n; ++i) sum += x[at(i, n, dx)] * y[at(i, n, dy)];
  return sum;
}

void CBLAS(axpy)(int n, T alpha, const T* x, int dx, T* y, int dy) {
  for (int i = 0; i < n; ++i) y[at(i, n, dy)] += alpha * x[at(i, n, dx)];
}

void CBLAS(copy)(int n, const T* x, int dx, T* y, int dy) {
  for (int i = 0; i < n; ++i) y[at(i, n, dy)] = x[at(i, n, dx)];
}

void CBLAS(scal)(int n, T alpha, T* x, int dx) {
  for (int i = 0; i < n && dx > 0; ++i) x[at(i, n, dx)] *= alpha;
}

/* y = alpha * A x + beta * y, for any strides. With beta = 0, y may start as NaN. */
static void CBLAS(product)(int m, int n, T alpha, const T* a, int is_flipped, ptrdiff_t lda,
                           const T* x, int dx, T beta, T* y, int dy) {
  for (int i = 0; i < m; ++i) {
    const T sum = CBLAS(dot)(n, a + i * (is_flipped ? lda : 1), is_flipped ? 1 : lda, x, dx);
    const T old = y[at(i, m, dy)];
    y[at(i, m, dy)] = alpha * sum + (beta == 0 && !__builtin_isfinite(old) ? 0 : beta * old);
  }
}

void CBLAS(gemv)(int order, int option, int m, int n, T alpha, const T* a, int lda, const T* x,
                 int dx, T beta, T* y, int dy) {
  const int flips = option != kAsItIs;
  if (m > 0 && n > 0)
    CBLAS(product)(flips ? n : m, flips ? m : n, alpha, a, flips != (order == kRowMajor), lda, x,
                   dx, beta, y, dy);
}

void CBLAS(gemm)(int order, int of_a, int of_b, int m, int n, int k, T alpha, const T* a, int lda,
                 const T* b, int ldb, T beta, T* c, int ldc) {
  const int by_rows = order == kRowMajor, b_by_rows = (of_b != kAsItIs) != by_rows;
  for (ptrdiff_t j = 0; j < n; ++j)
    CBLAS(product)(m, k, alpha, a, (of_a != kAsItIs) != by_rows, lda, b + j * (b_by_rows ? 1 : ldb),
                   b_by_rows ? ldb : 1, beta, c + j * (by_rows ? 1 : ldc), by_rows ? ldc : 1);
}

T BLAS(dot)(int* n, T* x, int* dx, T* y, int* dy) { return CBLAS(dot)(*n, x, *dx, y, *dy); }
void BLAS(copy)(int* n, T* x, int* dx, T* y, int* dy) { CBLAS(copy)(*n, x, *dx, y, *dy); }
void BLAS(scal)(int* n, T* alpha, T* x, int* dx) { CBLAS(scal)(*n, *alpha, x, *dx); }

void BLAS(axpy)(int* n, T* alpha, T* x, int* dx, T* y, int* dy) {
  CBLAS(axpy)(*n, *alpha, x, *dx, y, *dy);
}

/* externals.py removes the lengths of strings from the calls of these two. */
void BLAS(gemv)(char* option, int* m, int* n, T* alpha, T* a, int* lda, T* x, int* dx, T* beta,
                T* y, int* dy) {
  CBLAS(gemv)(0, kAsItIs + is_transposed(option), *m, *n, *alpha, a, *lda, x, *dx, *beta, y, *dy);
}

void BLAS(gemm)(char* of_a, char* of_b, int* m, int* n, int* k, T* alpha, T* a, int* lda, T* b,
                int* ldb, T* beta, T* c, int* ldc) {
  CBLAS(gemm)(0, kAsItIs + is_transposed(of_a), kAsItIs + is_transposed(of_b), *m, *n, *k, *alpha,
              a, *lda, b, *ldb, *beta, c, *ldc);
}

#undef T
#undef BLAS
#undef CBLAS
#endif
