/* The C interface of a jaxbind kernel: int kernel(jaxbind_call* call), which returns 0 on success.
 * Later releases only append fields to jaxbind_call, so a compiled kernel keeps working. */
#ifndef JAXBIND_KERNEL_H_
#define JAXBIND_KERNEL_H_

#include <stdint.h>
#include <string.h>

#define JAXBIND_ABI_VERSION 1

enum {
  JAXBIND_BOOL = 1, JAXBIND_I8 = 2, JAXBIND_I16 = 3, JAXBIND_I32 = 4, JAXBIND_I64 = 5,
  JAXBIND_U8 = 6, JAXBIND_U16 = 7, JAXBIND_U32 = 8, JAXBIND_U64 = 9,
  JAXBIND_F16 = 10, JAXBIND_F32 = 11, JAXBIND_F64 = 12, JAXBIND_BF16 = 16,
  JAXBIND_C64 = 15, JAXBIND_C128 = 18,
  JAXBIND_F8E5M2 = 19, JAXBIND_F8E4M3FN = 20, JAXBIND_F8E4M3B11FNUZ = 23, JAXBIND_F8E5M2FNUZ = 24,
  JAXBIND_F8E4M3FNUZ = 25, JAXBIND_F8E4M3 = 28, JAXBIND_F8E3M4 = 29, JAXBIND_F8E8M0FNU = 33,
  JAXBIND_STRING = 100 /* kwargs only: UTF-8, NUL-terminated */
};

typedef struct jaxbind_array {
  void* data;                /* dense, in C order; valid until the kernel returns */
  const int64_t* shape;
  const int64_t* batch_axes; /* of an argument, if the kernel batches itself; the latest vmap last */
  int32_t dtype;
  int32_t ndim;
  int32_t n_batch_axes;
  int32_t needed;            /* 0 for a cotangent that nobody asked for: it may stay unwritten */
} jaxbind_array;

typedef struct jaxbind_kwarg {
  const char* name;
  jaxbind_array value; /* in host memory; a number is a 0-d BOOL, I64, F64 or C128 array */
} jaxbind_kwarg;

typedef struct jaxbind_call {
  int32_t abi_version; /* of the caller */
  int32_t n_args, n_out, n_kwargs;
  /* args holds three groups, in this order: the op's arguments, its results, and the tangents or
   * cotangents. */
  int32_t n_primals, n_results, n_seeds;
  int32_t device;            /* the GPU's ordinal; -1 on the host */
  const jaxbind_array* args; /* read-only */
  const jaxbind_array* out;  /* uninitialised: write every element */
  const jaxbind_kwarg* kwargs;
  void* stream; /* the cudaStream_t to launch on; NULL on the host */
  int (*fail)(struct jaxbind_call* call, const char* message);
} jaxbind_call;

/* Fails the call with a copy of the message: return jaxbind_fail(call, "why"); */
static inline int jaxbind_fail(jaxbind_call* call, const char* message) {
  return call->fail(call, message);
}

static inline int64_t jaxbind_size(const jaxbind_array* array) {
  int64_t size = 1;
  for (int32_t i = 0; i < array->ndim; ++i) size *= array->shape[i];
  return size;
}

/* The kwarg of that name, or NULL. */
static inline const jaxbind_array* jaxbind_kwarg_array(const jaxbind_call* call, const char* name) {
  for (int32_t i = 0; i < call->n_kwargs; ++i)
    if (strcmp(call->kwargs[i].name, name) == 0) return &call->kwargs[i].value;
  return NULL;
}

/* These three give the fallback for an absent kwarg, and fail the call for one of another type. */
static inline int64_t jaxbind_kwarg_int(jaxbind_call* call, const char* name, int64_t fallback) {
  const jaxbind_array* value = jaxbind_kwarg_array(call, name);
  if (!value) return fallback;
  if (value->ndim == 0 && value->dtype == JAXBIND_I64) return *(const int64_t*)value->data;
  if (value->ndim == 0 && value->dtype == JAXBIND_BOOL) return *(const uint8_t*)value->data;
  jaxbind_fail(call, "a kwarg has the wrong type for what the kernel reads:");
  jaxbind_fail(call, name);
  return fallback;
}

static inline double jaxbind_kwarg_double(jaxbind_call* call, const char* name, double fallback) {
  const jaxbind_array* value = jaxbind_kwarg_array(call, name);
  if (!value) return fallback;
  if (value->ndim == 0 && value->dtype == JAXBIND_F64) return *(const double*)value->data;
  return (double)jaxbind_kwarg_int(call, name, 0);
}

static inline const char* jaxbind_kwarg_string(jaxbind_call* call, const char* name,
                                               const char* fallback) {
  const jaxbind_array* value = jaxbind_kwarg_array(call, name);
  if (!value) return fallback;
  if (value->dtype == JAXBIND_STRING) return (const char*)value->data;
  jaxbind_fail(call, "a kwarg is not a string:");
  jaxbind_fail(call, name);
  return fallback;
}

#ifdef __cplusplus
#define JAXBIND_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define JAXBIND_EXPORT __attribute__((visibility("default")))
#endif

/* Starts a kernel's definition, and records the version of this header beside it. */
#define JAXBIND_KERNEL(name)                                                  \
  static int jaxbind_body_##name(jaxbind_call* call);                         \
  JAXBIND_EXPORT const int32_t jaxbind_abi_##name = JAXBIND_ABI_VERSION;      \
  JAXBIND_EXPORT int name(jaxbind_call* call) {                               \
    if (call->abi_version < JAXBIND_ABI_VERSION)                              \
      return jaxbind_fail(call, "built for a newer ABI: upgrade jaxbind");    \
    return jaxbind_body_##name(call);                                         \
  }                                                                           \
  static int jaxbind_body_##name(jaxbind_call* call)

#endif /* JAXBIND_KERNEL_H_ */
