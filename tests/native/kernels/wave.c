/* y = a sin(x), for either API: the tangents or cotangents are the last arguments in both. */
#include <jaxbind/kernel.h>
#include <math.h>

static const double* seed(const jaxbind_call* call, int i) {
  return (const double*)call->args[call->n_primals + call->n_results + i].data;
}

JAXBIND_KERNEL(wave) {
  if (call->args[0].dtype != JAXBIND_F64) return jaxbind_fail(call, "wave needs float64");
  const double *x = (const double*)call->args[0].data, a = *(const double*)call->args[1].data;
  double* y = (double*)call->out[0].data;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i) y[i] = a * sin(x[i]);
  return 0;
}

JAXBIND_KERNEL(wave_jvp) {
  const double *x = (const double*)call->args[0].data, a = *(const double*)call->args[1].data;
  const double *dx = seed(call, 0), da = *seed(call, 1);
  double* dy = (double*)call->out[0].data;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i)
    dy[i] = a * cos(x[i]) * dx[i] + da * sin(x[i]);
  return 0;
}

JAXBIND_KERNEL(wave_vjp) {
  const double *x = (const double*)call->args[0].data, a = *(const double*)call->args[1].data;
  const double* dy = seed(call, 0);
  double *dx = (double*)call->out[0].data, da = 0;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i) {
    if (call->out[0].needed) dx[i] = a * cos(x[i]) * dy[i];
    da += sin(x[i]) * dy[i];
  }
  if (call->out[1].needed) *(double*)call->out[1].data = da;
  return 0;
}
