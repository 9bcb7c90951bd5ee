"""Several processes on one program, and one compilation cache for several processes."""

import json
from pathlib import Path

from support.process import run_python

CACHED_PROGRAM = """
import json, sys
import jax, numpy as np, jaxbind

folder, factor = sys.argv[1], float(sys.argv[2])
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_compilation_cache_dir", folder)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rsplit("/")[-1]))

def scale(x, then, table):
    return then(factor * x) * table["by"][0]

source = f'''#include <jaxbind/kernel.h>
JAXBIND_KERNEL(scale) {{
  *(float*)call->out[0].data = {factor} * *(float*)call->args[0].data;
  return 0;
}}'''
kernel = jaxbind.native.compile(source).scale
native = jaxbind.linear(kernel, transpose=kernel)
first, second = (jaxbind.linear(scale, transpose=scale) for _ in range(2))
named = jaxbind.linear(scale, transpose=scale, name="cached")

def loss(x):
    y = first(x, then=lambda v: v, table={"by": np.ones(2)})
    y = first(y, then=lambda v: -v, table={"by": np.ones(2)})
    y = second(y, then=np.positive, table={"by": [3]})
    y = jax.vmap(lambda v: named(v, then=np.positive, table={"by": [1]}))(y)
    return jax.vmap(native)(y).sum()

rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "a"), jax.P("a"))
x = jax.device_put(np.ones(4, np.float32), rows)
events.clear()
value, gradient = jax.jit(jax.value_and_grad(loss))(x)
counts = [events.count(event) for event in ("cache_hits", "cache_misses")]
print(json.dumps([float(value), np.asarray(gradient).tolist(), counts]))
"""


def test_a_cache_hit_runs_the_kernels_of_its_own_process(tmp_path):
    for factor, hits_and_misses in [(2, [0, 1]), (3, [1, 0])]:
        done = run_python("-c", CACHED_PROGRAM, tmp_path, factor)
        slope = -3.0 * factor**5
        assert json.loads(done.stdout) == [4 * slope, [slope] * 4, hits_and_misses]


def test_a_gradient_on_a_global_array():
    done = run_python(Path(__file__).parents[2] / "demos" / "several_processes.py", timeout=200)
    for process in range(2):
        assert f"process {process} computed 8 of 16 rows" in done.stdout
