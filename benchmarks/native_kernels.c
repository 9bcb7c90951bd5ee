#include <jaxbind/kernel.h>
#include <math.h>

JAXBIND_KERNEL(negate) {
  if (call->args[0].dtype != JAXBIND_F64) return jaxbind_fail(call, "negate needs float64");
  const double* x = call->args[0].data;
  double* y = call->out[0].data;
  for (int64_t i = 0, n = jaxbind_size(&call->args[0]); i < n; ++i) y[i] = -x[i];
  return 0;
}

/* Much arithmetic on little memory. */
JAXBIND_KERNEL(heavy) {
  double x = *(const double*)call->args[0].data;
  for (int i = 0; i < 10000; ++i) x = cos(x);
  *(double*)call->out[0].data = x;
  return 0;
}
