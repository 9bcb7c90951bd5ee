/* Kernels that use each part of jaxbind/kernel.h. */
#include <jaxbind/kernel.h>
#include <stdio.h>

/* Fails, with all that it was told as the message. */
JAXBIND_KERNEL(describe) {
  char text[2048], *end = text;
  end += sprintf(end, "groups=%d,%d,%d device=%d stream=%d", call->n_primals, call->n_results,
                 call->n_seeds, call->device, call->stream != NULL);
  for (int i = 0; i < call->n_args + call->n_out + call->n_kwargs; ++i) {
    const int out = i - call->n_args, kwarg = out - call->n_out;
    const jaxbind_array* array =
        out < 0 ? &call->args[i] : kwarg < 0 ? &call->out[out] : &call->kwargs[kwarg].value;
    end += sprintf(end, " %s:%d", out < 0 ? "arg" : kwarg < 0 ? "out" : call->kwargs[kwarg].name,
                   array->dtype);
    for (int k = 0; k < array->ndim; ++k) end += sprintf(end, "[%d]", (int)array->shape[k]);
    for (int k = 0; k < array->n_batch_axes; ++k)
      end += sprintf(end, "@%d", (int)array->batch_axes[k]);
    if (!array->needed) end += sprintf(end, "?");
  }
  sprintf(end, ";");
  return jaxbind_fail(call, text);
}

/* scale * weights * x + shift, negated if mode is "flip". */
JAXBIND_KERNEL(affine) {
  const double scale = jaxbind_kwarg_double(call, "scale", 1);
  const int64_t shift = jaxbind_kwarg_int(call, "shift", 0);
  const int sign = strcmp(jaxbind_kwarg_string(call, "mode", "keep"), "flip") ? 1 : -1;
  const jaxbind_array* weights = jaxbind_kwarg_array(call, "weights");
  const double* x = call->args[0].data;
  double* y = call->out[0].data;
  for (int64_t i = 0; i < jaxbind_size(&call->out[0]); ++i)
    y[i] = sign * (scale * (weights ? ((const double*)weights->data)[i] : 1) * x[i] + shift);
  return 0;
}

/* A running sum along the one axis that is not batched. */
static int accumulate(jaxbind_call* call, int backwards) {
  const jaxbind_array* x = &call->args[0];
  int64_t axis = x->ndim * (x->ndim - 1) / 2, step = 1;
  for (int k = 0; k < x->n_batch_axes; ++k) axis -= x->batch_axes[k];
  for (int k = axis + 1; k < x->ndim; ++k) step *= x->shape[k];
  const int64_t size = jaxbind_size(x), length = x->shape[axis];
  double* y = call->out[0].data;
  for (int64_t n = 0; n < size; ++n) {
    const int64_t i = backwards ? size - 1 - n : n;
    y[i] = ((const double*)x->data)[i];
    if (n / step % length > 0) y[i] += y[backwards ? i + step : i - step];
  }
  return 0;
}

JAXBIND_KERNEL(cumsum) { return accumulate(call, 0); }
JAXBIND_KERNEL(cumsum_transpose) { return accumulate(call, 1); }

JAXBIND_KERNEL(multiply) {
  const double *x = call->args[0].data, *y = call->args[1].data;
  double* z = call->out[0].data;
  for (int64_t i = 0; i < jaxbind_size(&call->out[0]); ++i) z[i] = x[i] * y[i];
  return 0;
}

JAXBIND_KERNEL(idle) { return call->n_args < 0; }
JAXBIND_KERNEL(status) { return (int)jaxbind_kwarg_int(call, "code", 0); }
JAXBIND_KERNEL(speechless) { return jaxbind_fail(call, NULL); }
JAXBIND_KERNEL(garbled) { return jaxbind_fail(call, "\xff \xed\xa0\x80 \xc3\xa9 \xe2\x82"); }

int a_variable = 3;
