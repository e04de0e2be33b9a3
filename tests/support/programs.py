"""Seeded random programs over every family of NumPy functions that tensors support.

    program = random_program(seed)
    loss = program(*program.inputs)    # on arrays or tensors, of either float dtype

Each step is also spelt for PyTorch, which only `in_torch` needs.
"""

import functools
import inspect
import math
from dataclasses import dataclass

import numpy as np

import msgflux as mf

MAX_STEPS = 30
SHAPES = [(), (3,), (4,), (1, 3), (2, 3), (3, 3), (3, 4), (4, 3), (2, 3, 3), (2, 1, 4)]


def constant(m, array):
    return m.asarray(np.float32(array))


def ramp(m, a):
    """Unequal numbers in the shape of `a`."""
    return constant(m, np.sin(1 + np.arange(math.prod(a.shape))).reshape(a.shape))


def positive(a):
    return a * a + 0.5


def spaced(m, a, signs=(1, 1, 1, 1)):
    """Matrices whose eigenvalues and singular values are apart from each other and from zero."""
    rows, columns = a.shape[-2:]
    if max(rows, columns) > 4:
        raise ValueError("too large for the diagonal to dominate")
    return m.tanh(a) / 9 + constant(m, np.eye(rows, columns) * (np.arange(1, 5) * signs)[:columns])


def indefinite(m, a):
    return spaced(m, a, (-1, 1, -1, 1))


def updated(a, index, method, b):
    """`a.at[index].method(b)`, which plain arrays lack."""
    if isinstance(a, mf.Tensor):
        return getattr(a.at[index], method)(b)
    result = updated(mf.tensor(a), index, method, b)
    return result if isinstance(b, mf.Tensor) else result.value()


def torch_put(m, a, index, b, accumulate):
    while b.ndim > a[index].ndim:  # NumPy drops leading axes of length 1
        b = b[0]
    return a.index_put((m.tensor(index),), b, accumulate)


def torch_kron(m, a, b):
    return m.kron(*(x.clone(memory_format=m.contiguous_format) for x in (a, b)))


def torch_pad(m, a, mode):
    return m.nn.functional.pad(a.reshape(1, 1, -1), (2, 1), mode)[0, 0]


def singular_vectors(m, a):
    u, s, vh = m.linalg.svd(indefinite(m, a), full_matrices=False)
    return (u * m.sqrt(s)[..., None, :]) @ vh


def matrix_function(m, a):
    values, vectors = m.linalg.eigh(indefinite(m, a))
    return (vectors * m.sin(values)[..., None, :]) @ vectors.mT


def mirror(m, a):
    """PyTorch differentiates as though it read both triangles, so it is given one, twice."""
    return m.tril(a) + m.tril(a, -1).mT


# A step takes the module, NumPy or PyTorch, and its operands. A pair spells it once for each.
# Thresholds are odd numbers, so that rounding never decides which side a value falls on.
ELEMENTWISE = {
    "add": lambda m, a, b: a + b,
    "subtract": lambda m, a, b: a - 0.7 * b,
    "multiply": lambda m, a, b: a * b,
    "divide": lambda m, a, b: a / positive(b),
    "power": lambda m, a, b: positive(a) ** m.tanh(b),
    "cube": lambda m, a: -(a**3) / 3,
    "remainder": lambda m, a: (a + 0.123) % 0.917,
    "exp": lambda m, a: m.exp(-m.square(a)) + m.expm1(a / 4) + m.exp2(a / 4),
    "log": lambda m, a: m.log(positive(a)) + m.log1p(a * a) - m.log10(positive(a)),
    "sqrt": lambda m, a: m.sqrt(positive(a)) + m.reciprocal(positive(a)),
    "circular": lambda m, a, b: m.sin(a) * m.cos(b) + m.tan(m.tanh(a)),
    "arcs": lambda m, a: m.arctan(a) + m.arcsin(m.sin(a) / 2) * m.arccos(m.cos(a) / 2),
    "hyperbolic": lambda m, a: m.arcsinh(a) + m.sinh(a / 4) / m.cosh(a / 3),
    "tanh": lambda m, a: m.tanh(a),
    "abs": lambda m, a: abs(a - 0.137),
    "arctan2": lambda m, a, b: m.arctan2(a, positive(b)),
    "hypot": lambda m, a, b: m.hypot(a, positive(b)),
    "logaddexp": lambda m, a, b: m.logaddexp(a, b),
    "maximum": lambda m, a, b: m.maximum(a, b + 0.119) - m.minimum(a - 0.213, b) / 2,
    "where": lambda m, a, b: m.where(a > 0.171, a, b),
    "clip": lambda m, a: m.clip(a, -0.613, 0.827),
    "floor": lambda m, a: a * m.floor(a + 0.319) * m.sign(a - 0.057),
    "nan_to_num": lambda m, a: m.nan_to_num(a),
}
REDUCTIONS = {
    "sum": lambda m, a: m.sum(a, axis=0),
    "mean": lambda m, a: a - m.mean(a, axis=(0, -1), keepdims=True) / 2,
    "prod": lambda m, a: m.prod(a, axis=-1),
    "max": lambda m, a: m.amax(a, axis=-1, keepdims=True),
    "min": lambda m, a: m.amin(a, axis=0),
    "var": lambda m, a: m.var(a, axis=0, correction=0),
    "std": lambda m, a: m.std((a + ramp(m, a))[..., [0, 1, -1]], axis=-1, correction=1),
    "average": (
        lambda m, a, b: m.average(a + 0 * b, axis=-1, weights=positive(b + 0 * a)),
        lambda m, a, b: (a * positive(b)).sum(-1) / positive(b + 0 * a).sum(-1),
    ),
    "cumsum": lambda m, a: m.cumsum(a, axis=0),
    "cumprod": lambda m, a: m.cumprod(a, axis=-1),
    "diff": lambda m, a: m.diff(a, axis=-1),
    "sort": (lambda m, a: m.sort(a, axis=-1), lambda m, a: m.sort(a, dim=-1).values),
}
INDEXING = {
    "slice": lambda m, a: a[..., None, ::2],
    "row": lambda m, a: a[-1],
    "gather": lambda m, a: a[[0, -1, 0]],
    "pairs": lambda m, a: a[[[0], [1]], ..., [2, 0, 2]],
    "mask": lambda m, a: a[ramp(m, a) > 0],
    "take": (lambda m, a: m.take(a, [1, 1, 0], axis=-1), lambda m, a: a[..., [1, 1, 0]]),
    "take_along_axis": (
        lambda m, a: m.take_along_axis(a, m.argsort(a + ramp(m, a), axis=0), 0),
        lambda m, a: m.take_along_dim(a, m.argsort(a + ramp(m, a), dim=0), 0),
    ),
    "set": (
        lambda m, a, b: updated(a, 1, "set", b),
        lambda m, a, b: torch_put(m, a, 1, b, accumulate=False),
    ),
    "add_at": (
        lambda m, a, b: updated(a, [0, 1, 0], "add", b),
        lambda m, a, b: torch_put(m, a, [0, 1, 0], b, accumulate=True),
    ),
}
SHAPING = {
    "reshape": lambda m, a: a.reshape(3, -1),
    "ravel": lambda m, a: m.ravel(a),
    "swapaxes": lambda m, a: m.swapaxes(a, 0, -1),
    "moveaxis": lambda m, a: m.moveaxis(a, 0, -1),
    "squeeze": lambda m, a: m.squeeze(a),
    "broadcast_to": lambda m, a: m.broadcast_to(a, (2, *a.shape)),
    "concatenate": lambda m, a, b: m.concatenate([a, b], axis=-1),
    "stack": lambda m, a, b: m.stack([a, b, a], axis=-1),
    "vstack": lambda m, a, b: m.vstack([a, b]),
    "split": (lambda m, a: m.array_split(a, 2, -1)[0], lambda m, a: m.tensor_split(a, 2, -1)[0]),
    "tile": lambda m, a: m.tile(a, (2, 1)),
    "repeat": (lambda m, a: m.repeat(a, 2, -1), lambda m, a: a.repeat_interleave(2, -1)),
    "roll": lambda m, a: m.roll(a, 1, -1),
    "flip": lambda m, a: m.flip(a, (0,)),
    "pad": (lambda m, a: m.pad(a.ravel(), (2, 1)), lambda m, a: torch_pad(m, a, "constant")),
    "pad_edge": (
        lambda m, a: m.pad(a.ravel(), (2, 1), "edge"),
        lambda m, a: torch_pad(m, a, "replicate"),
    ),
    "pad_reflect": (
        lambda m, a: m.pad(a.ravel()[[0, 1, 2]], (2, 1), "reflect"),
        lambda m, a: torch_pad(m, a.ravel()[:3], "reflect"),
    ),
    "diag": lambda m, a: m.diag(a),
    "diagonal": lambda m, a: m.diagonal(a, 1, -2, -1),
    "triangles": lambda m, a: m.tril(a.mT) - m.triu(a.mT, 1) / 2,
}
PRODUCTS = {
    "matmul": lambda m, a, b: a @ b,
    "dot": (
        lambda m, a, b: m.dot(a, b.mT),
        lambda m, a, b: m.tensordot(a, b, ([-1], [-1])),
    ),
    "inner": lambda m, a, b: m.inner(a, b),
    "outer": lambda m, a, b: m.outer(a.ravel(), b.ravel()),
    "tensordot": lambda m, a, b: m.tensordot(a, b, ([0], [-1])),
    "kron": (lambda m, a, b: m.kron(a, b), torch_kron),
    "cross": lambda m, a, b: m.linalg.cross(a[..., [0, 1, 2]] + 0 * b, b + 0 * a),
    "vecdot": lambda m, a, b: m.linalg.vecdot(a, b),
    "trace": (lambda m, a: m.trace(a), lambda m, a: m.diagonal(a).sum(-1)),
    "einsum": lambda m, a, b: m.einsum("...ij,...j->i...", a, b),
    "einsum_diagonal": lambda m, a, b: m.einsum("...ii,ki", a, b),
    "einsum_three": lambda m, a, b, c: m.einsum("i...,ij,k->jk...", a, b, c),
}
LINALG = {
    "norm": lambda m, a: m.linalg.norm(a),
    "norm_3": lambda m, a: m.linalg.norm(a + ramp(m, a), 3, -1),
    "norm_inf": lambda m, a: m.linalg.norm(a + ramp(m, a), math.inf, 0, True),
    "norm_1": lambda m, a: m.linalg.norm(a + ramp(m, a), 1, (-1, -2)),
    "norm_spectral": lambda m, a: m.linalg.norm(spaced(m, a), 2, (-2, -1)),
    "norm_nuclear": lambda m, a: m.linalg.norm(spaced(m, a), "nuc", (-2, -1)),
    # The extra axis keeps PyTorch from taking the right side for a batch of vectors.
    "solve": lambda m, a, b: m.linalg.solve(indefinite(m, a), b.mT[None]),
    "inv": lambda m, a: m.linalg.inv(indefinite(m, a)),
    "det": lambda m, a: m.linalg.det(indefinite(m, a)),
    "slogdet": lambda m, a: math.prod(m.linalg.slogdet(indefinite(m, a))),
    "cholesky": (
        lambda m, a: m.linalg.cholesky(spaced(m, a)),
        lambda m, a: m.linalg.cholesky(mirror(m, spaced(m, a))),
    ),
    "eigvalsh": (
        lambda m, a: m.linalg.eigvalsh(indefinite(m, a), "U"),
        lambda m, a: m.linalg.eigvalsh(mirror(m, indefinite(m, a).mT)),
    ),
    "eigh": (matrix_function, lambda m, a: matrix_function(m, mirror(m, a))),
    "svd": singular_vectors,
}
FAMILIES = [ELEMENTWISE, ELEMENTWISE, REDUCTIONS, INDEXING, SHAPING, PRODUCTS, LINALG]
STEPS = {
    name: step if isinstance(step, tuple) else (step, step)
    for family in FAMILIES
    for name, step in family.items()
}
ON_TENSORS = {
    "set": [lambda m, a, b: a.at[1].set(b)],
    "add_at": [lambda m, a, b: a.at[[0, 1, 0]].add(b)],
    "sort": [lambda m, a: np.sort(a, axis=-1)],
}


@dataclass(frozen=True, eq=False)
class Program:
    """A function to one number. Each step names the earlier values that it reads, by position."""

    inputs: tuple[np.ndarray, ...]
    steps: tuple[tuple[str, tuple[int, ...]], ...]

    def __call__(self, *inputs):
        return _run(np, self._spelt(0), *inputs)

    def in_torch(self, torch, *inputs):
        return _run(torch, self._spelt(1), *inputs)

    def compilable(self):
        """The same function on tensors, in code that `mf.compile` can show to be safe."""
        return functools.partial(_run, np, self._spelt(0, {**STEPS, **ON_TENSORS}))

    def _spelt(self, spelling, steps=STEPS):
        return [(steps[name][spelling], operands) for name, operands in self.steps]


def _run(m, steps, *inputs):
    values = list(inputs)
    for step, operands in steps:
        values.append(step(m, *(values[index] for index in operands)))
    read = [index for _, operands in steps for index in operands]
    return sum((x * ramp(m, x)).sum() for index, x in enumerate(values) if index not in read)


def _attempt(step, operands):
    """The step's result, if NumPy accepts the operands and the result is of a modest size."""
    try:
        result = np.asarray(step(np, *operands))
    except (ValueError, IndexError):
        return None
    return result if 0 < result.size <= 48 and result.ndim <= 3 and abs(result).max() < 20 else None


def random_program(seed):
    """A program of 1 to 30 steps, with float64 inputs on which it is well conditioned."""
    rng = np.random.default_rng(seed)
    shapes = [(3, 3), *(SHAPES[index] for index in rng.integers(len(SHAPES), size=2))]
    inputs = tuple(rng.uniform(-1.5, 1.5, shape) for shape in shapes)
    values, steps = list(inputs), []
    length = rng.integers(1, MAX_STEPS + 1)
    while len(steps) < length:
        name = str(rng.choice(list(FAMILIES[rng.integers(len(FAMILIES))])))
        step = STEPS[name][0]
        count = len(inspect.signature(step).parameters) - 1
        # Recent values are likelier, which makes programs deep.
        odds = np.arange(1.0, len(values) + 1) ** 2
        for _ in range(10):
            operands = rng.choice(len(values), count, p=odds / odds.sum()).tolist()
            chosen = [values[index] for index in operands]
            if chosen[0].ndim and (result := _attempt(step, chosen)) is not None:
                values.append(result)
                steps.append((name, tuple(operands)))
                break
    return Program(inputs, tuple(steps))
