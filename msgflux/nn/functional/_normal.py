"""The distribution function of the standard normal, for which NumPy has no ufunc.

For `a >= 0`, the share beyond `a` is `exp(-a * a / 2) * s * p(s - 0.5)`, where `s = 4 / (4 + a)`
and `p` is smooth. The tables hold its coefficients, highest power first. They are fits by
`mpmath.chebyfit`, from 0 to where the share underflows: 15 in float32, and 39 in float64.
"""

import numpy as np

from msgflux.autodiff.internal import Array

# fmt: off
_SINGLE = (
    0.0278355214, -0.0513380101, -0.0589223518, 0.0606746626, 0.241762065, 0.373021235,
    0.387134148, 0.303948602, 0.188821293,
)
_DOUBLE = (
    -0.0011521926588516777, 0.003087661159319877, -0.0009536561958983414, -0.00494692518758364,
    0.004702232270523042, 0.004348902024750654, -0.008281420940963517, -0.002571232191159359,
    0.012112650405959201, 0.0007338142534807293, -0.01799307711607577, -0.000488554912131091,
    0.02958009900761498, 0.008534039262542729, -0.052186188978941526, -0.05567507799056408,
    0.06032151170484696, 0.2415862995655013, 0.3730437159195472, 0.3871374007422045,
    0.3039483209859455, 0.18882128260393788,
)
# fmt: on
_BLOCK = 32768  # elements: few enough to stay in the cache through some thirty passes


def _share_beyond(a: Array) -> Array:
    s = 4 / (4 + a)
    centered = s - 0.5
    first, *others, last = _SINGLE if a.itemsize <= 4 else _DOUBLE
    share: Array = first * centered
    for coefficient in others:
        share += coefficient
        share *= centered
    share += last
    share *= s
    share *= np.exp(-0.5 * a * a)
    return share


@np.errstate(over="ignore", under="ignore")  # far out, the share is rightly 0
def normal_cdf(x: Array) -> Array:
    flat = np.ravel(x)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        # The share itself on the left, and 1 minus it on the right. np.where is slower.
        np.abs((block > 0) - _share_beyond(np.abs(block)), out=result[start : start + _BLOCK])
    return result.reshape(x.shape)
