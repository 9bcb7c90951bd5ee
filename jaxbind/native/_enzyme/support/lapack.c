/* LAPACK's LU, Cholesky and tridiagonal solves as loops, which leave the same factors and pivots.
 * externals.py removes the lengths of strings from their calls. This file includes itself, once for
 * each precision. */
#ifndef T
#include <stddef.h>
#include <stdlib.h>

static int is_option(const char* option, char letter) { return (*option | 32) == letter; }

#define AT(a, ld, i, j) (a)[(i) + (ptrdiff_t)(j) * *(ld)]
#define MAGNITUDE(x) __builtin_fabs(x)
#define SWAP(x, y) do { const T held = (x); (x) = (y), (y) = held; } while (0)
/* For a bad argument the derivative stops, and the routine's own LAPACK then says why. */
#define REQUIRE(condition) do { if (!(condition)) abort(); } while (0)

#define T float
#define LAPACK(name) jaxbind_s##name##_
#include "lapack.c"
#define T double
#define LAPACK(name) jaxbind_d##name##_
#include "lapack.c"
#else

void LAPACK(getrf)(int* m, int* n, T* a, int* lda, int* pivots, int* info) {
  const int rows = *m, columns = *n;
  REQUIRE(rows >= 0 && columns >= 0 && *lda >= rows);
  *info = 0;
  for (int j = 0; j < rows && j < columns; ++j) {
    int p = j;
    for (int i = j + 1; i < rows; ++i)
      if (MAGNITUDE(AT(a, lda, i, j)) > MAGNITUDE(AT(a, lda, p, j))) p = i;
    pivots[j] = p + 1;
    if (AT(a, lda, p, j) == 0) {
      if (!*info) *info = j + 1;
      continue;
    }
    for (int c = 0; c < columns; ++c) SWAP(AT(a, lda, j, c), AT(a, lda, p, c));
    const T pivot = AT(a, lda, j, j);
    for (int i = j + 1; i < rows; ++i) AT(a, lda, i, j) /= pivot;
    for (int c = j + 1; c < columns; ++c) {
      const T above = AT(a, lda, j, c);
      for (int i = j + 1; i < rows; ++i) AT(a, lda, i, c) -= AT(a, lda, i, j) * above;
    }
  }
}

/* These solve with a triangular matrix whose element (i, j) is t[i * down + j * across]. */
static void LAPACK(solve_lower)(int n, const T* t, ptrdiff_t down, ptrdiff_t across, int has_ones,
                                T* x) {
  for (int j = 0; j < n; ++j) {
    const T solved = x[j] = has_ones ? x[j] : x[j] / t[j * (down + across)];
    for (int i = j + 1; i < n; ++i) x[i] -= t[i * down + j * across] * solved;
  }
}

static void LAPACK(solve_upper)(int n, const T* t, ptrdiff_t down, ptrdiff_t across, int has_ones,
                                T* x) {
  for (int j = n - 1; j >= 0; --j) {
    const T solved = x[j] = has_ones ? x[j] : x[j] / t[j * (down + across)];
    for (int i = 0; i < j; ++i) x[i] -= t[i * down + j * across] * solved;
  }
}

void LAPACK(getrs)(char* option, int* n, int* count, T* a, int* lda, int* pivots, T* b, int* ldb,
                   int* info) {
  const int size = *n, is_plain = is_option(option, 'n');
  REQUIRE(size >= 0 && *count >= 0 && *lda >= size && *ldb >= size);
  *info = 0;
  for (int c = 0; c < *count; ++c) {
    T* x = &AT(b, ldb, 0, c);
    if (is_plain) {
      for (int i = 0; i < size; ++i) SWAP(x[i], x[pivots[i] - 1]);
      LAPACK(solve_lower)(size, a, 1, *lda, 1, x);
      LAPACK(solve_upper)(size, a, 1, *lda, 0, x);
    } else {
      LAPACK(solve_lower)(size, a, *lda, 1, 0, x);
      LAPACK(solve_upper)(size, a, *lda, 1, 1, x);
      for (int i = size - 1; i >= 0; --i) SWAP(x[i], x[pivots[i] - 1]);
    }
  }
}

void LAPACK(gesv)(int* n, int* count, T* a, int* lda, int* pivots, T* b, int* ldb, int* info) {
  LAPACK(getrf)(n, n, a, lda, pivots, info);
  if (!*info) LAPACK(getrs)("n", n, count, a, lda, pivots, b, ldb, info);
}

/* The upper factor is the transpose of the lower one, so only the strides differ. */
void LAPACK(potrf)(char* half, int* n, T* a, int* lda, int* info) {
  const int size = *n;
  const ptrdiff_t down = is_option(half, 'l') ? 1 : *lda, across = is_option(half, 'l') ? *lda : 1;
  REQUIRE(size >= 0 && *lda >= size);
  *info = 0;
  for (int j = 0; j < size; ++j) {
    T* column = a + j * across;
    for (int c = 0; c < j; ++c) {
      const T left = a[j * down + c * across];
      for (int i = j; i < size; ++i) column[i * down] -= a[i * down + c * across] * left;
    }
    if (!(column[j * down] > 0)) {
      *info = j + 1;
      return;
    }
    const T root = column[j * down] = (T)__builtin_sqrt(column[j * down]);
    for (int i = j + 1; i < size; ++i) column[i * down] /= root;
  }
}

void LAPACK(potrs)(char* half, int* n, int* count, T* a, int* lda, T* b, int* ldb, int* info) {
  const ptrdiff_t down = is_option(half, 'l') ? 1 : *lda, across = is_option(half, 'l') ? *lda : 1;
  REQUIRE(*n >= 0 && *count >= 0 && *lda >= *n && *ldb >= *n);
  *info = 0;
  for (int c = 0; c < *count; ++c) {
    LAPACK(solve_lower)(*n, a, down, across, 0, &AT(b, ldb, 0, c));
    LAPACK(solve_upper)(*n, a, across, down, 0, &AT(b, ldb, 0, c));
  }
}

void LAPACK(posv)(char* half, int* n, int* count, T* a, int* lda, T* b, int* ldb, int* info) {
  LAPACK(potrf)(half, n, a, lda, info);
  if (!*info) LAPACK(potrs)(half, n, count, a, lda, b, ldb, info);
}

/* Exchanging two rows of a tridiagonal matrix fills in `second`, the diagonal above `upper`. */
void LAPACK(gttrf)(int* n, T* lower, T* d, T* upper, T* second, int* pivots, int* info) {
  const int size = *n;
  REQUIRE(size >= 0);
  for (int i = 0; i + 1 < size; ++i) {
    const int has_third = i + 2 < size, swaps = MAGNITUDE(lower[i]) > MAGNITUDE(d[i]);
    T top[] = {d[i], upper[i], 0}, bottom[] = {lower[i], d[i + 1], has_third ? upper[i + 1] : 0};
    if (swaps) for (int k = 0; k < 3; ++k) SWAP(top[k], bottom[k]);
    const T factor = top[0] == 0 ? 0 : bottom[0] / top[0];
    pivots[i] = i + 1 + swaps;
    lower[i] = factor, d[i] = top[0], upper[i] = top[1], d[i + 1] = bottom[1] - factor * top[1];
    if (has_third) second[i] = top[2], upper[i + 1] = bottom[2] - factor * top[2];
  }
  if (size) pivots[size - 1] = size;
  *info = 0;
  for (int i = size - 1; i >= 0; --i)
    if (d[i] == 0) *info = i + 1;
}

void LAPACK(gttrs)(char* option, int* n, int* count, T* lower, T* d, T* upper, T* second,
                   int* pivots, T* b, int* ldb, int* info) {
  const int size = *n, is_plain = is_option(option, 'n');
  REQUIRE(size >= 0 && *count >= 0 && *ldb >= size);
  *info = 0;
  for (int c = 0; c < *count; ++c) {
    T* x = &AT(b, ldb, 0, c);
    if (is_plain) {
      for (int i = 0; i + 1 < size; ++i) {
        SWAP(x[i], x[pivots[i] - 1]);
        x[i + 1] -= lower[i] * x[i];
      }
      for (int i = size - 1; i >= 0; --i) {
        const T next = i + 1 < size ? upper[i] * x[i + 1] : 0;
        x[i] = (x[i] - next - (i + 2 < size ? second[i] * x[i + 2] : 0)) / d[i];
      }
    } else {
      for (int i = 0; i < size; ++i) {
        const T last = i > 0 ? upper[i - 1] * x[i - 1] : 0;
        x[i] = (x[i] - last - (i > 1 ? second[i - 2] * x[i - 2] : 0)) / d[i];
      }
      for (int i = size - 2; i >= 0; --i) {
        x[i] -= lower[i] * x[i + 1];
        SWAP(x[i], x[pivots[i] - 1]);
      }
    }
  }
}

/* It leaves the filled-in diagonal in `lower`, whose last element does not change. */
void LAPACK(gtsv)(int* n, int* count, T* lower, T* d, T* upper, T* b, int* ldb, int* info) {
  const int size = *n;
  REQUIRE(size >= 0);
  T *factors = malloc(size * sizeof(T)), *second = malloc(size * sizeof(T));
  int* pivots = malloc(size * sizeof(int));
  for (int i = 0; i + 1 < size; ++i) factors[i] = lower[i];
  LAPACK(gttrf)(n, factors, d, upper, second, pivots, info);
  if (!*info) LAPACK(gttrs)("n", n, count, factors, d, upper, second, pivots, b, ldb, info);
  for (int i = 0; i + 2 < size; ++i) lower[i] = second[i];
  free(factors), free(second), free(pivots);
}

void LAPACK(pttrf)(int* n, T* d, T* e, int* info) {
  const int size = *n;
  REQUIRE(size >= 0);
  *info = 0;
  for (int i = 0; i < size; ++i) {
    if (d[i] <= 0) {
      *info = i + 1;
      return;
    }
    if (i + 1 == size) return;
    const T beside = e[i];
    e[i] = beside / d[i];
    d[i + 1] -= e[i] * beside;
  }
}

void LAPACK(pttrs)(int* n, int* count, T* d, T* e, T* b, int* ldb, int* info) {
  const int size = *n;
  REQUIRE(size >= 0 && *count >= 0 && *ldb >= size);
  *info = 0;
  for (int c = 0; c < *count; ++c) {
    T* x = &AT(b, ldb, 0, c);
    for (int i = 1; i < size; ++i) x[i] -= e[i - 1] * x[i - 1];
    for (int i = size - 1; i >= 0; --i) x[i] = x[i] / d[i] - (i + 1 < size ? e[i] * x[i + 1] : 0);
  }
}

void LAPACK(ptsv)(int* n, int* count, T* d, T* e, T* b, int* ldb, int* info) {
  LAPACK(pttrf)(n, d, e, info);
  if (!*info) LAPACK(pttrs)(n, count, d, e, b, ldb, info);
}

#undef T
#undef LAPACK
#endif
