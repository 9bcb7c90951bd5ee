/* Passes a call on to the derivative that was built for its dtypes and shapes. */
#include "dispatch.h"

static int matches(const Variant* variant, const jaxbind_call* call) {
  const int64_t* word = variant->types;
  for (int i = 0; i < call->n_args + call->n_out; ++i) {
    const jaxbind_array* array = i < call->n_args ? &call->args[i] : &call->out[i - call->n_args];
    if (*word++ != array->dtype) return 0;
    if (variant->is_elementwise) continue;
    if (*word++ != array->ndim) return 0;
    for (int dim = 0; dim < array->ndim; ++dim)
      if (*word++ != array->shape[dim]) return 0;
  }
  return 1;
}

JAXBIND_KERNEL(jaxbind_dispatch) {
  const Variant** latest = (const Variant**)jaxbind_kwarg_int(call, "jaxbind_variants", 0);
  for (const Variant* each = __atomic_load_n(latest, __ATOMIC_ACQUIRE); each; each = each->earlier)
    if (matches(each, call)) return each->derivative(call, each);
  return jaxbind_fail(call, "it has no derivative for these dtypes yet"), kVerifyAgain;
}
