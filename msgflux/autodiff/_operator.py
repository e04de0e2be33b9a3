"""An operation and its rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from msgflux.autodiff._apply import apply
from msgflux.errors import GradientError

Rule = Callable[..., Any]


class Operator:
    """What the gate and the sweeps ask of an operation. Subclasses supply the rules.

    In every rule, a missing tangent or cotangent is `None`, and `wanted` says which operands
    need one. A result may still have its broadcast shape and promoted dtype: the sweeps fit it.
    """

    outputs = 1
    _differentiable = True
    _immediate = False  # it has no cheap shape rule, so a lazy tape runs it at once
    _foreign = False  # users' code, which may keep or return the arrays that it is given

    def __init__(self, name: str, forward: Rule, shape: Rule) -> None:
        self.name = name
        self._forward = forward
        self._shape = shape

    def __call__(self, /, *operands: Any, **params: Any) -> Any:
        return apply(self, operands, params)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def _push(
        self, tangents: Sequence[Any], output: Any, values: Sequence[Any], /, **params: Any
    ) -> Any:
        """The tangent of the one output."""
        raise NotImplementedError

    def _push_slots(
        self,
        tangents: Sequence[Any],
        outputs: Sequence[Any],
        values: Sequence[Any],
        needed: Sequence[bool],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        """The tangents of those of several outputs that are needed."""
        raise NotImplementedError

    def _pull(
        self,
        cotangent: Any,
        output: Any,
        values: Sequence[Any],
        wanted: Sequence[Any],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        """The cotangents of the operands. With several outputs, `cotangent` is a list."""
        raise NotImplementedError

    def _is_linear(self, values: Sequence[Any], wanted: Sequence[Any]) -> bool:
        """Whether it is linear in the wanted operands, with the others held fixed."""
        return False

    def _transposed(
        self,
        cotangent: Any,
        output: Any,
        values: Sequence[Any],
        wanted: Sequence[Any],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        """Like `_pull`, but the wanted operands and the output have only a shape and a dtype."""
        if not self._is_linear(values, wanted):
            raise not_linear(self.name)
        return self._pull(cotangent, output, values, wanted, **params)


def not_linear(name: str) -> GradientError:
    return GradientError(
        f"Only a linear map can be transposed, but {name} is used in a way that is not linear. A "
        "jvp rule may add tangents, index or reshape them, and multiply them by primal values; a "
        "graph must be linearized first."
    )
