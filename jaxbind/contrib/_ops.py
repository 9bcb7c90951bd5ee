"""The public ways to make an op, for libraries that never call JAX.

Saying so lets a program run ahead of its caller, and spares its user a warning about `calls_jax=`.
"""

from functools import partial

import jaxbind

bind = partial(jaxbind.bind, calls_jax=False)
linear = partial(jaxbind.linear, calls_jax=False)
elementwise = partial(jaxbind.elementwise, calls_jax=False)
get_linear_call = partial(jaxbind.get_linear_call, calls_jax=False)
