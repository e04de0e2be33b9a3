"""`backward` and `gradient`, as tapes and tensors offer them."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._messages import untracked
from msgflux.autodiff._node import UNTRACKED, Leaf, Source
from msgflux.autodiff._pending import resolve
from msgflux.autodiff._scope import grad_scope
from msgflux.autodiff._sweep import Path, Profile, pull_back
from msgflux.autodiff._tensor import Tensor, Value, as_tensor, unshared, wrap
from msgflux.autodiff._types import Shaped
from msgflux.errors import GradientError, ShapeError, UsageError

_accumulating = threading.Lock()


def is_lifted() -> bool:
    """Whether a derivative taken here is itself recorded or traced."""
    scope = grad_scope.get()
    return scope.recording is not None or scope.tracing


def backward(target: Tensor, seed: ArrayLike | None = None) -> None:
    start = _recorded(target)
    resolve(wrap(target._data, start)._staged()._data)  # it may be spent, which does no harm here
    path = Path([start])
    profile = Profile.of(path)
    found = pull_back(path, {start._key: _seed(target, seed, lifted=False)}, profile=profile)
    if profile is not None:
        profile.finish(found)
    with _accumulating:
        for key, part in found.items():
            leaf = path.starts[key]
            assert isinstance(leaf, Leaf)
            if leaf.grad is not None:
                leaf.grad = np.asarray(leaf.grad + part)
            else:  # a rule may give one array to two leaves, or a view of a value
                leaf.grad = np.array(part, order="C")


def gradient(
    target: Tensor, sources: Sequence[Tensor], seed: ArrayLike | None = None
) -> list[Tensor | None]:
    start = _recorded(target)
    keys = [_source_key(source) for source in sources]
    wanted = {key for key in keys if key is not None}
    lifted = is_lifted()
    if not lifted:
        resolve(target._data)
    cotangents = {start._key: _seed(target, seed, lifted)}
    found = pull_back(Path([start], wanted), cotangents, wanted, lifted=lifted)
    results = [None if key is None else found.get(key) for key in keys]
    if lifted:
        return [None if result is None else unshared(as_tensor(result)) for result in results]
    # These depend on the parameters too, and nothing recorded how.
    mark = None if grad_scope.get().paused else UNTRACKED
    return [None if result is None else wrap(result, mark) for result in results]


def _source_key(source: object) -> int | None:
    if not isinstance(source, Tensor):
        raise UsageError(
            f"A gradient is taken with respect to tensors, not {type(source).__name__}. Make it "
            "with mf.tensor(data, requires_grad=True), before computing with it."
        )
    home = source._home
    if home is UNTRACKED:
        raise untracked("A source")
    if home is None:
        return None
    recording = home._recording
    while recording is not None:
        if recording.folded:
            raise GradientError(
                "A source was computed inside mf.checkpoint, which keeps no gradient for its inner "
                "values. Split the checkpoint at that value, and use what the first part returns."
            )
        recording = recording.outer
    return home._key


def _recorded(target: object) -> Source:
    if not isinstance(target, Tensor):
        raise GradientError(
            f"Gradients start from a tensor, not {type(target).__name__}. Pass the loss itself, "
            "before item() or value()."
        )
    source = target._source
    if source is None or source is UNTRACKED:
        raise GradientError(
            "No tape recorded this value, so it has no gradient. Compute it inside "
            "`with mf.Tape(grad=True):` and outside mf.no_grad(), from a parameter or a tensor "
            "made with requires_grad=True."
        )
    return source


def _seed(target: Tensor, seed: ArrayLike | None, lifted: bool) -> Value:
    if seed is None:
        data = target._data
        if data.size != 1:
            raise ShapeError(
                f"The target has shape {target.shape}, so it needs a seed of that shape. "
                "Pass seed=, or reduce the target to one number with sum() or mean()."
            )
        one = np.array(1, data.dtype, ndmin=len(data.shape))
        return wrap(one, None) if lifted else one
    return conform(seed, target, "seed", lifted)


def conform(given: ArrayLike, value: Shaped, what: str, lifted: bool) -> Value:
    """A user's tangent or cotangent, checked against its value, in the form that a sweep takes."""
    given = as_tensor(given)
    if given.shape != value.shape:
        raise ShapeError(f"The {what} has shape {given.shape}, but its value has {value.shape}.")
    if lifted:
        return given if given.dtype == value.dtype else given.astype(value.dtype)
    return given.value().astype(value.dtype, copy=False)
