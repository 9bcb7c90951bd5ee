/* What dispatch.c, the kernels of kernel.py and derivative.py share. */
#include "passes.h"

/* The derivative for one list of dtypes and shapes. derivative.py makes these. */
typedef struct Variant {
  const struct Variant* earlier;
  const int64_t* types; /* of each array its dtype and, unless elementwise, its rank and shape */
  int64_t is_elementwise;
  int (*derivative)(jaxbind_call* call, const struct Variant* variant);
  int (*function)(jaxbind_call* call); /* as Numba has compiled it; it fails without a message */
  void (*explain)(jaxbind_call* call); /* gives a call that has failed there its message */
} Variant;

static __thread const Variant* current_variant __attribute__((unused));

/* Writes the function's own values, with which passes.c compares the derivative's. A call of
 * jaxbind.bind has them among its arrays already, after the arguments. */
static inline int own_values(jaxbind_call* call) {
  const Variant* variant = current_variant;
  if (variant->is_elementwise) return variant->function(call) && (variant->explain(call), 1);
  for (int k = 0; k < call->n_out; ++k)
    ((jaxbind_array*)call->out)[k].data = call->args[call->n_primals + k].data;
  return 0;
}
