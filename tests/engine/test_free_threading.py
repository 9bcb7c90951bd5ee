"""What the GIL hides. CI also runs this on a free-threaded Python, where nothing does."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from support.process import isolated

import jaxbind
from jaxbind import _extension
from jaxbind._base.array_types import DTYPE_CODES
from jaxbind._kernels.role import F
from jaxbind._kernels.spec import KernelSpec

pytestmark = pytest.mark.extension


def together(work, count=4):
    start = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda i: (start.wait(), work(i))[1], range(count)))


@isolated
def test_threads_share_one_kernel_on_many_shapes():
    leaf = jax.tree.structure(0)
    spec = KernelSpec(F, (), 1, argument_tree=jax.tree.structure((0,)), output_tree=leaf)
    definition = jaxbind.bind(lambda x: 2 * x, thread_safe=True)._definition
    code, layout = DTYPE_CODES[np.dtype(float)], [1, 0]
    layout += [code, 1, 0] * 2

    # Past JAX, whose dispatch would keep the threads from meeting in the extension.
    def work(kernel, i):
        for size in [*range(1, 300), *[3] * 1000]:
            x, y = np.full(size, float(i)), np.empty(size)
            _extension.invoke(kernel, layout, 1, [(code, x), (code, y)])
            assert y[-1] == 2 * i

    for _ in range(10):
        together(lambda i, kernel=definition.build(spec): work(kernel, i))  # noqa: B008
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert not sys._is_gil_enabled()


def test_ops_of_one_name_that_are_made_at_once_stay_apart():
    def work(i):
        return [jaxbind.bind(np.negative, name=f"made at once {n}") for n in range(100)]

    for ops in zip(*together(work)):
        assert sorted(op._definition.ordinal for op in ops) == [0, 1, 2, 3]


def test_the_rows_of_a_thread_safe_function_and_their_sum():
    def f(x, scale):
        return np.float64(sum(range(2000)) * float(x) * float(scale))

    def vjp(args, out, cotangent):
        return cotangent * f(1, args[1]), cotangent * f(args[0], 1)

    op = jax.vmap(jaxbind.bind(f, vjp=vjp, thread_safe=True), (0, None))
    gradient, x = jax.jit(jax.grad(lambda x, s: op(x, s).sum(), (0, 1))), np.arange(256.0)
    for by_x, by_scale in together(lambda i: gradient(x, 3.0)):
        np.testing.assert_array_equal(by_x, 3 * 1999000)
        assert by_scale == 1999000 * x.sum()
