"""What PyTorch device kernels return, on the stand-in driver, whose "GPU" memory is the host's."""

import jax.numpy as jnp
import numpy as np
from support import stand_in_cuda
from support.process import isolated
from support.requirements import require

import jaxbind

require("torch")


@isolated
def test_lazy_views_gradients_and_narrow_floats():
    import torch

    stand_in_cuda.activate()
    torch.Tensor.is_cuda = True  # so that PyTorch's own __cuda_array_interface__ answers
    z = np.array([1 + 2j, -3 - 0.5j])
    tensor, weights = torch.tensor(z), torch.tensor([1.0, 2.0], requires_grad=True)
    cases = [
        (tensor.conj(), z.conj()),
        (tensor.conj().imag, -z.imag),
        (tensor[:1].conj().imag, -z[:1].imag),
        (2 * weights, np.float32([2, 4])),
        (2 * weights, np.float64([2, 4])),
        *[
            (weights.to(getattr(torch, name)), np.array([1, 2], getattr(jnp, name)))
            for name in ("bfloat16", "float8_e5m2", "float8_e4m3fn")
        ],
    ]
    # A GPU's allocator reuses memory in stream order, and the CPU's would do so before the copy.
    alive, interface = [], torch.Tensor.__cuda_array_interface__.fget
    torch.Tensor.__cuda_array_interface__ = property(lambda t: alive.append(t) or interface(t))
    results, expected = map(list, zip(*cases))

    def assigning(x, *, out):
        for array, result in zip(out, results):
            array[...] = result

    returning = jaxbind.bind(lambda x: results, device="cuda")
    for op in (returning, jaxbind.bind(assigning, inplace=True, device="cuda")):
        for actual, wanted in zip(op(expected), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
