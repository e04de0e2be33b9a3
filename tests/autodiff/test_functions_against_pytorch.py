"""Special functions, statistics and factorizations: values and gradients against PyTorch's."""

import importlib
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import special

import msgflux as mf
from tests.support import require

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
TALL, WIDE, SQUARE = (rng.normal(size=shape) for shape in [(6, 3), (2, 3, 5), (4, 4)])
SHARES, GAPS = rng.uniform(size=5), np.where(np.eye(6, 3), np.nan, TALL)


def alike(call, *inputs):
    return lambda *args: call(np, *args), call, inputs


def ramp(torch, x, xp, fp):
    """A piecewise linear function as a sum of clipped ramps, since PyTorch has no `interp`."""
    return fp[0] + ((x[:, None] - xp[:-1]) / xp.diff()).clip(0, 1) @ fp.diff()


CASES = {
    **{
        name: (getattr(special, name), lambda m, *a, name=name: getattr(m.special, name)(*a), args)
        for names, args in [
            ("erf erfc gammaln digamma expit ndtr", [TALL * 2]),
            ("logit", [SHARES]),
            ("xlogy", [WIDE, SHARES]),
        ]
        for name in names.split()
    },
    "nansum": alike(lambda m, a: m.nansum(a, 0), GAPS),
    "nanmean": alike(lambda m, a: m.nanmean(a, 1), GAPS),
    "quantile": alike(lambda m, a, q: m.quantile(a, q, 0), TALL, SHARES),
    "median": (np.median, lambda m, a: m.quantile(a, 0.5), [TALL]),
    "cov": alike(lambda m, a: m.cov(a), TALL.T),
    "corrcoef": alike(lambda m, a: m.corrcoef(a), TALL.T),
    "interp": (np.interp, ramp, [np.linspace(-0.2, 1.2, 30), np.sort(SHARES), WIDE[0, 0]]),
    "windows": (
        lambda a: np.lib.stride_tricks.sliding_window_view(a, 4, 0),
        lambda m, a: a.unfold(0, 4, 1),
        [TALL],
    ),
    "pinv": alike(lambda m, a: m.linalg.pinv(a), WIDE),
    "pinv, dependent": alike(lambda m, a: m.linalg.pinv(a, 1e-9), TALL[:, [0, 1, 0]]),
    "lstsq": alike(lambda m, a, b: m.linalg.lstsq(a, b)[0], TALL, rng.normal(size=(6, 2))),
    "Q, tall": alike(lambda m, a: m.linalg.qr(a).Q, TALL),
    "R, tall": alike(lambda m, a: m.linalg.qr(a).R, TALL),
    "Q, wide": alike(lambda m, a: m.linalg.qr(a).Q, WIDE),
    "R, wide": alike(lambda m, a: m.linalg.qr(a).R, WIDE),
    "matrix_power": alike(lambda m, a: m.linalg.matrix_power(a, -5), SQUARE),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradients(name):
    require(find_spec("torch"), "PyTorch is not installed")
    torch = importlib.import_module("torch")
    ours, theirs, inputs = CASES[name]
    leaves = [torch.tensor(x, requires_grad=True) for x in inputs]
    output, pull = mf.vjp(ours, *inputs)
    seed = np.random.default_rng(1).normal(size=np.shape(output))
    value = theirs(torch, *leaves)
    expected = [value.detach(), *torch.autograd.grad(value, leaves, torch.tensor(seed))]
    # PyTorch's trigamma is a short series, which is good to about nine digits.
    tolerance = 1e-8 if name == "digamma" else 1e-11
    for found, wanted in zip([output, *pull(seed)], expected, strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), tolerance, 1e-13, strict=True)
