/* The parts of flang's run-time library that everyday array code needs.
 *
 * Enzyme must know whether memory holds floats or integers. So each function is inlined, and LLVM
 * then finds the constant type in the descriptor and keeps only that type's code. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#define FLANG(result, name) __attribute__((always_inline)) result jaxbind__FortranA##name
#define INLINED static inline __attribute__((always_inline))
/* Only if every index is a constant can LLVM take a descriptor apart, so this is fully unrolled. */
#define EACH_DIM(k, rank) _Pragma("unroll") for (int k = 0; k < kMostDims; ++k) if (k < (rank))

typedef struct {
  int64_t lower, extent, stride;
} Dim;

/* As in flang's ISO_Fortran_binding.h. */
typedef struct {
  char* data;
  int64_t item_size;
  int32_t version;
  uint8_t rank, type, attribute, extra;
  Dim dims[];
} Descriptor;

/* A function reads a descriptor into this before it writes to any memory. After a write, LLVM could
 * no longer be sure that the rank and the type are the constants that the caller has stored. */
typedef struct {
  char* data;
  int64_t item_size;
  int rank, type;
  const Dim* dims;
} View;

#define VIEW(name, of) \
  const View name[] = {{(of)->data, (of)->item_size, (of)->rank, (of)->type, (of)->dims}}

enum { kFloat = 27, kDouble = 28, kComplex = 34, kDoubleComplex = 35, kCharacter = 40, kDerived = 42 };
enum { kAllocatable = 2, kMostDims = 7 };

__attribute__((noreturn)) void jaxbind_inactive_derived_type(const char* file, int line);

INLINED int64_t count_of(const View* array) {
  if (array->rank > kMostDims) abort();
  int64_t count = 1;
  EACH_DIM(k, array->rank) count *= array->dims[k].extent;
  return count;
}

/* The element that comes at position i in Fortran's order. */
INLINED char* element_of(const View* array, int rank, int64_t i) {
  int64_t offset = 0;
  EACH_DIM(k, rank) {
    offset += (k + 1 < rank ? i % array->dims[k].extent : i) * array->dims[k].stride;
    if (k + 1 < rank) i /= array->dims[k].extent;
  }
  return array->data + offset;
}

#define COPY(T, count) for (int k = 0; k < (count); ++k) ((T*)to)[k] = ((const T*)from)[k]

INLINED void copy_item(const View* like, char* to, const char* from) {
  if (like->type == kDouble || like->type == kDoubleComplex) COPY(double, like->item_size / 8);
  else if (like->type == kFloat || like->type == kComplex) COPY(float, like->item_size / 4);
  else if (like->item_size == 4) COPY(int32_t, 1);
  else if (like->item_size == 8) COPY(int64_t, 1);
  else COPY(char, like->item_size);
}

/* A contiguous copy of the elements. */
INLINED char* packed(const View* array, const char* file, int line) {
  if (array->type == kDerived) jaxbind_inactive_derived_type(file, line);
  const int64_t count = count_of(array), size = array->item_size;
  char* copy = malloc(count * size + 1);
  for (int64_t i = 0; i < count; ++i)
    copy_item(array, copy + i * size, element_of(array, array->rank, i));
  return copy;
}

INLINED void set_strides(Descriptor* array, int rank, int64_t stride) {
  EACH_DIM(k, rank)
    array->dims[k].stride = stride, stride *= array->dims[k].extent;
}

/* Makes `to` a contiguous array of the shape of `like`. */
INLINED void adopt(Descriptor* to, const View* like, char* data) {
  to->data = data, to->item_size = like->item_size, to->rank = like->rank, to->type = like->type;
  EACH_DIM(k, like->rank) to->dims[k].lower = like->dims[k].lower, to->dims[k].extent = like->dims[k].extent;
  set_strides(to, like->rank, like->item_size);
}

/* It goes through a copy, since the two sides may overlap. */
FLANG(void, Assign)(Descriptor* target, const Descriptor* given, const char* file, int line) {
  VIEW(to, target);
  VIEW(from, given);
  const int may_reallocate = target->attribute == kAllocatable && to->rank == from->rank;
  char* const copy = packed(from, file, line);
  const int64_t size = from->item_size;
  if (may_reallocate) {
    int fits = to->data && to->item_size == size;
    EACH_DIM(k, from->rank) fits &= to->dims[k].extent == from->dims[k].extent;
    if (!fits) return free(to->data), adopt(target, from, copy);
  }
  const int rank = from->rank ? from->rank : to->rank;
  for (int64_t i = 0, count = count_of(from->rank ? from : to); i < count; ++i) {
    char *item = element_of(to, rank, i), *source = copy + (from->rank ? i * size : 0);
    if (from->type != kCharacter) copy_item(from, item, source);
    else for (int64_t k = 0; k < to->item_size; ++k) item[k] = k < size ? source[k] : ' ';
  }
  free(copy);
}

FLANG(void, AssignTemporary)(Descriptor* to, const Descriptor* from, const char* file, int line) {
  jaxbind__FortranAAssign(to, from, file, line);
}

FLANG(_Bool, IsContiguous)(const Descriptor* array) {
  int64_t stride = array->item_size, is_contiguous = 1;
  EACH_DIM(k, array->rank) {
    is_contiguous &= array->dims[k].extent == 1 || array->dims[k].stride == stride;
    stride *= array->dims[k].extent;
  }
  return is_contiguous || !stride;
}

FLANG(void, CopyInAssign)(Descriptor* copy, const Descriptor* given, const char* file, int line) {
  VIEW(array, given);
  adopt(copy, array, packed(array, file, line));
}

FLANG(void, CopyOutAssign)(Descriptor* target, Descriptor* copy, const char* file, int line) {
  if (target) {
    VIEW(to, target);
    for (int64_t i = 0; i < count_of(to); ++i)
      copy_item(to, element_of(to, to->rank, i), copy->data + i * to->item_size);
  }
  free(copy->data);
}

FLANG(void, AllocatableSetBounds)(Descriptor* array, int dim, int64_t lower, int64_t upper) {
  if (array->data) return;
  array->dims[dim].lower = upper < lower ? 1 : lower;
  array->dims[dim].extent = upper < lower ? 0 : upper - lower + 1;
}

FLANG(int, AllocatableAllocate)(Descriptor* target, void* queue, _Bool has_status, void* message,
                                const char* file, int line, void* copier) {
  VIEW(array, target);
  if (array->type == kDerived) jaxbind_inactive_derived_type(file, line);
  if (array->data && !has_status) abort();
  if (array->data) return 1;
  target->data = malloc(count_of(array) * array->item_size + 1);
  set_strides(target, array->rank, array->item_size);
  return 0;
}

FLANG(int, AllocatableAllocateSource)(Descriptor* target, const Descriptor* given, _Bool has_status,
                                      void* message, const char* file, int line) {
  VIEW(source, given);
  VIEW(array, target);
  if (jaxbind__FortranAAllocatableAllocate(target, 0, has_status, message, file, line, 0)) return 1;
  for (int64_t i = 0; i < count_of(array); ++i)
    copy_item(source, target->data + i * array->item_size, element_of(source, source->rank, i));
  return 0;
}

FLANG(int, AllocatableDeallocate)(Descriptor* array, _Bool has_status, void* message,
                                  const char* file, int line) {
  if (!array->data && !has_status) abort();
  if (!array->data) return 1;
  free(array->data), array->data = 0;
  return 0;
}

FLANG(void, Spread)(Descriptor* result, const Descriptor* given, int dim, int64_t copies,
                    const char* file, int line) {
  VIEW(source, given);
  const int64_t count = count_of(source), size = source->item_size;
  int64_t inner = 1;
  if (copies < 0) copies = 0;
  if (source->type == kDerived) jaxbind_inactive_derived_type(file, line);
  EACH_DIM(k, source->rank + 1) {
    result->dims[k].lower = 1;
    result->dims[k].extent = k == dim - 1 ? copies : source->dims[k - (k >= dim)].extent;
    if (k < dim - 1) inner *= source->dims[k].extent;
  }
  set_strides(result, source->rank + 1, result->item_size = size);
  char* const data = result->data = malloc(count * copies * size + 1);
  for (int64_t i = 0; i < count * copies; ++i) {
    const int64_t position = i % inner + i / (inner * copies) * inner;
    copy_item(source, data + i * size, element_of(source, source->rank, position));
  }
}

/* An array constructor of unknown length grows by one piece at a time. flang leaves 40 bytes for
 * its state, and never looks inside. */
typedef struct {
  Descriptor* to;
  int64_t count, room, item_size, type;
} Constructor;

FLANG(void, InitArrayConstructorVector)(Constructor* vector, Descriptor* to, _Bool takes_length,
                                        const char* file, int line) {
  if (to->type == kDerived) jaxbind_inactive_derived_type(file, line);
  *vector = (Constructor){to, 0, to->data ? to->dims[0].extent : 0, to->item_size, to->type};
  if (!to->data) to->dims[0].lower = 1, to->dims[0].extent = 0;
}

INLINED char* appended(Constructor* vector, const View* like, int64_t more) {
  Descriptor* to = vector->to;
  const int64_t size = like->item_size, before = vector->count;
  vector->count += more;
  if (vector->count > vector->room || !to->data) {
    char* larger = malloc((vector->room = 2 * vector->count) * size + 1);
    for (int64_t i = 0; i < before; ++i) copy_item(like, larger + i * size, to->data + i * size);
    free(to->data), to->data = larger;
  }
  to->item_size = to->dims[0].stride = size, to->dims[0].extent = vector->count;
  return to->data + before * size;
}

FLANG(void, PushArrayConstructorValue)(Constructor* vector, const Descriptor* given) {
  VIEW(from, given);
  char* const end = appended(vector, from, count_of(from));
  for (int64_t i = 0; i < count_of(from); ++i)
    copy_item(from, end + i * from->item_size, element_of(from, from->rank, i));
}

FLANG(void, PushArrayConstructorSimpleScalar)(Constructor* vector, const char* from) {
  const View like = {.item_size = vector->item_size, .type = vector->type};
  copy_item(&like, appended(vector, &like, 1), from);
}

FLANG(void, Trim)(Descriptor* result, const Descriptor* given, const char* file, int line) {
  VIEW(text, given);
  int64_t length = text->item_size;
  while (length && text->data[length - 1] == ' ') --length;
  result->data = packed(text, file, line), result->item_size = length;
}

/* It would free a derived type's components. memory.c frees them after the pass. */
FLANG(void, Destroy)(const Descriptor* variable) {}

#define REAL_FUNCTIONS(T, kind)                                                                  \
  FLANG(T, ModReal##kind)(T a, T p, const char* file, int line) { return (T)fmod(a, p); }        \
  FLANG(T, ModuloReal##kind)(T a, T p, const char* file, int line) {                             \
    const T rest = (T)fmod(a, p);                                                                \
    return rest != 0 && (rest < 0) != (p < 0) ? rest + p : rest;                                 \
  }                                                                                              \
  FLANG(T, Norm2_##kind)(const Descriptor* given, const char* file, int line, int dim) {         \
    VIEW(x, given);                                                                              \
    double sum = 0;                                                                              \
    for (int64_t i = 0; i < count_of(x); ++i) {                                                  \
      const double each = *(const T*)element_of(x, x->rank, i);                                  \
      sum += each * each;                                                                        \
    }                                                                                            \
    return (T)sqrt(sum);                                                                         \
  }

REAL_FUNCTIONS(float, 4)
REAL_FUNCTIONS(double, 8)
