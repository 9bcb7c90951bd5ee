/* Kernels on float64 that show what the runtime tells them, and how it runs them. */
#include <jaxbind/kernel.h>
#include <math.h>
#include <stdatomic.h>
#include <unistd.h>

#define IN(k) ((const double*)call->args[k].data)
#define OUT(k) ((double*)call->out[k].data)
#define EACH(i) for (int64_t i = 0; i < jaxbind_size(&call->out[0]); ++i)

#ifndef FACTOR
#define FACTOR 2
#endif

JAXBIND_KERNEL(scale) {
  EACH(i) OUT(0)[i] = FACTOR * IN(0)[i];
  return 0;
}

JAXBIND_KERNEL(wave) {
  EACH(i) OUT(0)[i] = IN(0)[i] * sin(IN(1)[i]);
  return 0;
}

JAXBIND_KERNEL(wave_jvp) {
  const int seeds = call->n_primals + call->n_results;
  EACH(i) OUT(0)[i] = IN(seeds)[i] * sin(IN(1)[i]) + IN(0)[i] * cos(IN(1)[i]) * IN(seeds + 1)[i];
  return 0;
}

/* Leaves unwritten what is not needed. */
JAXBIND_KERNEL(wave_vjp) {
  const double* cotangent = IN(call->n_args - call->n_seeds);
  if (call->out[0].needed) EACH(i) OUT(0)[i] = cotangent[i] * sin(IN(1)[i]);
  if (call->out[1].needed) EACH(i) OUT(1)[i] = cotangent[i] * IN(0)[i] * cos(IN(1)[i]);
  return 0;
}

JAXBIND_KERNEL(read_kwargs) {
  const jaxbind_array* table = jaxbind_kwarg_array(call, "table");
  OUT(0)[0] = jaxbind_kwarg_double(call, "real", -1);
  OUT(0)[1] = jaxbind_kwarg_int(call, "whole", -1);
  OUT(0)[2] = strlen(jaxbind_kwarg_string(call, "text", "?"));
  OUT(0)[3] = table->dtype == JAXBIND_I16 ? ((int16_t*)table->data)[table->shape[1]] : -1;
  return 0;
}

JAXBIND_KERNEL(last_batch_axis) {
  const jaxbind_array* x = &call->args[0];
  EACH(i) OUT(0)[i] = x->n_batch_axes ? x->batch_axes[x->n_batch_axes - 1] : -1;
  return 0;
}

JAXBIND_KERNEL(run_length) {
  EACH(i) OUT(0)[i] = jaxbind_size(&call->args[0]);
  return 0;
}

JAXBIND_KERNEL(lazy) { return 0; }

JAXBIND_KERNEL(refuse_negative) {
  usleep(500);
  EACH(i) if ((OUT(0)[i] = IN(0)[i]) < 0) return jaxbind_fail(call, "a negative number");
  return 0;
}

/* Gives 1 if another call was inside at the same time. Counts at `address` if there is one, so
 * that calls can meet across libraries. */
JAXBIND_KERNEL(overlaps) {
  static atomic_int own;
  atomic_int* inside = (atomic_int*)jaxbind_kwarg_int(call, "address", (intptr_t)&own);
  const int before = (*inside)++;
  usleep(2000);
  const int after = --*inside;
  EACH(i) OUT(0)[i] = before || after;
  return 0;
}
