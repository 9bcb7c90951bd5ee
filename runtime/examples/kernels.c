/* softplus(x) = log(1 + exp(beta x)) / beta, on float64, and its vjp. */
#include <jaxbind/kernel.h>
#include <math.h>

JAXBIND_KERNEL(softplus) {
  if (call->args[0].dtype != JAXBIND_F64) return jaxbind_fail(call, "softplus needs float64");
  const double beta = jaxbind_kwarg_double(call, "beta", 1);
  const double* x = call->args[0].data;
  double* y = call->out[0].data;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i) {
    if (isnan(x[i])) return jaxbind_fail(call, "softplus got a NaN");
    y[i] = log1p(exp(beta * x[i])) / beta;
  }
  return 0;
}

/* Its arguments are x, softplus(x) and the cotangent. */
JAXBIND_KERNEL(softplus_vjp) {
  const double beta = jaxbind_kwarg_double(call, "beta", 1);
  const double *x = call->args[0].data, *cotangent = call->args[2].data;
  double* result = call->out[0].data;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i)
    result[i] = cotangent[i] / (1 + exp(-beta * x[i]));
  return 0;
}
