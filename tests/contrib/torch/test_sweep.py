"""Layers and functions of PyTorch in every mix of modes, against central differences in float64.

Each is moved in a plane through its arguments and parameters. The values are PyTorch's own, and
each order is compared with differences of the order below.
"""

import itertools

import jax
import numpy as np
import pytest
from support.requirements import require

require("torch")
import torch  # noqa: E402
from torch import fft, linalg, nn, special  # noqa: E402
from torch.nn import functional  # noqa: E402

from jaxbind.contrib.torch import wrap  # noqa: E402


class Calling(nn.Module):
    def __init__(self, call, layer=None):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(x) if self.layer is None else self.call(self.layer, x)


def first(layer):
    return Calling(lambda layer, x: layer(x)[0], layer)


def positive(a):
    return a @ a.mT + torch.eye(len(a))


def squares(*tensors):
    return torch.cat([torch.view_as_real(x + 0j).ravel() ** 2 for x in tensors])


SEQUENCE, IMAGE, MATRIX = (2, 3, 4), (2, 2, 4, 4), (3, 3)
LAYERS = {
    "Linear": (lambda: nn.Linear(4, 2), SEQUENCE),
    "Bilinear": (lambda: Calling(lambda f, x: f(x, x.flip(0)), nn.Bilinear(4, 4, 2)), SEQUENCE),
    "Conv1d": (lambda: nn.Conv1d(3, 2, 2), SEQUENCE),
    "Conv2d": (lambda: nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect", groups=2), IMAGE),
    "Conv3d": (lambda: nn.Conv3d(2, 1, 2), IMAGE),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(2, 1, 2, stride=2), IMAGE),
    "LayerNorm": (lambda: nn.LayerNorm(4), SEQUENCE),
    "RMSNorm": (lambda: nn.RMSNorm(4), SEQUENCE),
    "GroupNorm": (lambda: nn.GroupNorm(1, 3), SEQUENCE),
    "InstanceNorm1d": (lambda: nn.InstanceNorm1d(3, affine=True), SEQUENCE),
    "InstanceNorm2d": (lambda: nn.InstanceNorm2d(2), IMAGE),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(2), IMAGE),
    "BatchNorm1d of the batch": (lambda: nn.BatchNorm1d(3, track_running_stats=False), SEQUENCE),
    "LocalResponseNorm": (lambda: nn.LocalResponseNorm(2, alpha=0.5), SEQUENCE),
    "weight_norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)), SEQUENCE),
    "weight_norm by a hook": (lambda: nn.utils.weight_norm(nn.Linear(4, 2)), SEQUENCE),
    "spectral_norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)), SEQUENCE),
    "orthogonal": (lambda: nn.utils.parametrizations.orthogonal(nn.Linear(4, 4)), SEQUENCE),
    "RNN": (lambda: first(nn.RNN(4, 2)), SEQUENCE),
    "GRU": (lambda: first(nn.GRU(4, 2, bidirectional=True)), SEQUENCE),
    "LSTM": (lambda: first(nn.LSTM(4, 2)), SEQUENCE),
    "LSTMCell": (lambda: first(nn.LSTMCell(3, 2)), MATRIX),
    "MultiheadAttention": (
        lambda: Calling(lambda f, x: f(x, x, x)[0], nn.MultiheadAttention(4, 2)),
        SEQUENCE,
    ),
    "TransformerEncoderLayer": (
        lambda: nn.TransformerEncoderLayer(4, 2, 4, activation="gelu", batch_first=True),
        SEQUENCE,
    ),
    "Embedding": (
        lambda: Calling(
            lambda f, x: x * f(torch.tensor([1, 1, 0])), nn.Embedding(2, 3, sparse=True)
        ),
        MATRIX,
    ),
    "EmbeddingBag": (
        lambda: Calling(lambda f, x: x * f(torch.tensor([[1, 1, 0]])), nn.EmbeddingBag(2, 3)),
        MATRIX,
    ),
    "MaxPool2d": (lambda: nn.MaxPool2d(2), IMAGE),
    "AvgPool2d": (lambda: nn.AvgPool2d(2), IMAGE),
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d(3), IMAGE),
    "Upsample": (lambda: nn.Upsample(scale_factor=1.5, mode="bicubic"), IMAGE),
    "Softmax": (lambda: nn.Softmax(-1), MATRIX),
    "LogSoftmax": (lambda: nn.LogSoftmax(-1), MATRIX),
    **{
        name: (getattr(nn, name), SEQUENCE)
        for name in "GELU SiLU Mish ELU CELU Softplus LogSigmoid GLU PReLU Hardswish".split()  # noqa: SIM905
    },
}
FUNCTIONS = {
    "attention": lambda a: functional.scaled_dot_product_attention(*[a[None, None]] * 3),
    "cross_entropy": lambda a: functional.cross_entropy(a, torch.tensor([0, 2, 1])),
    "binary_cross_entropy": lambda a: functional.binary_cross_entropy(a.sigmoid(), a.T.sigmoid()),
    "grid_sample": lambda a: functional.grid_sample(
        a[None, None], a[None, None, :, :2].tanh() / 2, align_corners=True
    ),
    "cdist": lambda a: torch.cdist(a, a.T + 1),
    "det": linalg.det,
    "slogdet": lambda a: linalg.slogdet(a)[1],
    "solve": lambda a: linalg.solve(a + 3 * torch.eye(3), a.T),
    "inv": lambda a: linalg.inv(positive(a)),
    "pinv": lambda a: linalg.pinv(a[:2]),
    "lstsq": lambda a: linalg.lstsq(a[:, :2], a[:, 2:])[0],
    "cholesky": lambda a: linalg.cholesky(positive(a)),
    "cholesky_inverse": lambda a: torch.cholesky_inverse(linalg.cholesky(positive(a))),
    "solve_triangular": lambda a: linalg.solve_triangular(positive(a), a, upper=True),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(positive(a)), a),
    "qr": lambda a: squares(*linalg.qr(a)),
    "eigh": lambda a: squares(*linalg.eigh(a + a.T)),
    "eigvals": lambda a: (linalg.eigvals(a) ** 2).real.exp().sum(),
    "svd": lambda a: squares(*linalg.svd(a)),
    "matrix_exp": linalg.matrix_exp,
    "matrix_norm": lambda a: linalg.matrix_norm(a, "nuc"),
    "vector_norm": lambda a: linalg.vector_norm(a, 3),
    "fft": lambda a: squares(fft.fft(a)),
    "rfft2": lambda a: squares(fft.rfft2(a)),
    "irfft": lambda a: fft.irfft(torch.complex(a, a.T**2)),
    "erfcx": special.erfcx,
    "erfinv": lambda a: special.erfinv(a.tanh() / 2),
    "gammaln": lambda a: special.gammaln(1 + a.exp()),
    "gammainc": lambda a: special.gammainc(torch.tensor(2.0), a.exp()),
    "i0e": special.i0e,
    "i1": special.i1,
    "log_ndtr": special.log_ndtr,
    "logsumexp": lambda a: special.logsumexp(a, 0),
    "sinc": special.sinc,
    "xlog1py": lambda a: special.xlog1py(a, a.T.exp()),
    "zeta": lambda a: special.zeta(3.0, 1 + a.exp()),
    "bessel_j0": special.bessel_j0,
    "cumprod": lambda a: a.cumprod(0),
    "std": lambda a: a.std(0),
}
CASES = LAYERS | {name: (lambda f=f: Calling(f), MATRIX) for name, f in FUNCTIONS.items()}
MIXES = ["F", "R", *map("".join, itertools.product("FR", repeat=2)), "RFR"]
# Under vmap, PyTorch takes other kernels for many layers.
MIXES += ["R under vmap", "FR under vmap"]
# PyTorch has no rule for these. A later version may have, and then they must be right.
MAY_BE_REFUSED = dict.fromkeys(["EmbeddingBag", "cdist"], set(MIXES) - {"R", "R under vmap"})
MAY_BE_REFUSED["bessel_j0"] = MIXES
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
DIRECTIONS = np.array([[1.0, 0], [0, 1], [0.6, -0.8]])  # one for each order


def derivative(f, mix):
    """The rightmost mode is applied first."""
    if not mix:
        return f
    below, direction = derivative(f, mix[1:]), DIRECTIONS[len(mix) - 1]
    if mix[0] == "F":
        return lambda t: jax.jvp(below, (t,), (direction,))[1]
    return lambda t: jax.grad(below)(t) @ direction


def outcomes(name):
    """For each mix of modes: "right", "refused" or "wrong"."""
    torch.manual_seed(0)
    make, shape = CASES[name]
    module, rng = make().double().eval(), np.random.default_rng(0)
    apply, params = wrap(module)
    point = (jax.tree.map(np.array, params), rng.normal(size=shape))
    planes = jax.tree.map(lambda x: rng.normal(size=(*x.shape, 2)) / 4, point)

    def moved(t):
        return jax.tree.map(lambda x, plane: x + plane @ t, point, planes)

    def by_pytorch(t):
        params, x = jax.tree.map(torch.tensor, moved(t))
        return torch.func.functional_call(module, params, x).detach().numpy()

    weights = rng.normal(size=by_pytorch(np.zeros(2)).shape)
    verified, found = [lambda t: (weights * by_pytorch(t)).sum()], {}
    for label in MIXES:
        mix, _, is_batched = label.partition(" ")
        f = derivative(lambda t: (weights * apply(*moved(t))).sum(), mix)
        f = jax.jit(jax.vmap(f) if is_batched else f, compiler_options=QUICK_TO_COMPILE)
        try:
            actual = np.array(f(np.zeros((2, 2) if is_batched else 2)))
        except jax.errors.JaxRuntimeError:
            found[label] = "refused"
            continue
        below, step = verified[len(mix) - 1], 1e-5 * DIRECTIONS[len(mix) - 1]
        is_right = np.allclose(actual, (below(step) - below(-step)) / 2e-5, rtol=1e-6, atol=1e-8)
        found[label] = "right" if is_right else "wrong"
        if len(verified) == len(mix):
            verified.append(f)
    return found


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", CASES)
def test_every_mix_of_modes(name):
    allowed = {(mix, "refused") for mix in MAY_BE_REFUSED.get(name, ())}
    others = {mix: outcome for mix, outcome in outcomes(name).items() if outcome != "right"}
    assert others.items() <= allowed
