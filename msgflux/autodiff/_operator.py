"""An operation and its rules."""

from collections.abc import Sequence
from typing import Any

from msgflux.autodiff._messages import not_linear
from msgflux.autodiff._types import Params, Rule, Wanted
from msgflux.errors import GradientError


class Operator:
    """What `apply`, the sweeps and the compiler ask of an operation. Subclasses supply the rules.

    In every rule, a missing tangent or cotangent is `None`, and `wanted` says which operands
    need one. A result may still have its broadcast shape and promoted dtype: the sweeps fit it.

    Members start with an underscore only because users see them on `Primitive`.
    """

    outputs = 1
    _differentiable = True
    _immediate = False  # it has no cheap shape rule, so a lazy tape runs it at once
    _foreign = False  # users' code, which may keep or return the arrays that it is given
    _refusal = "has no derivative."  # what follows its name in the error, if a rule is missing

    def __init__(self, name: str, forward: Rule, shape: Rule) -> None:
        self.name = name
        self._forward = forward
        self._shape = shape

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def _each(self, output: Any) -> Sequence[Any]:
        """An output, or what goes with one, as a sequence with an item for each slot."""
        return (output,) if self.outputs == 1 else output

    def _packed(self, slots: Sequence[Any]) -> Any:
        """The reverse of `_each`: the one item, or a tuple of several."""
        return slots[0] if self.outputs == 1 else tuple(slots)

    def _push(
        self, tangents: Sequence[Any], output: Any, values: Sequence[Any], params: Params
    ) -> Any:
        """The tangent of the one output."""
        return self._push_slots(tangents, (output,), values, (True,), params)[0]

    def _push_slots(
        self,
        tangents: Sequence[Any],
        outputs: Sequence[Any],
        values: Sequence[Any],
        needed: Sequence[bool],
        params: Params,
    ) -> Sequence[Any]:
        """A tangent for each output that is needed, and `None` for the others."""
        raise GradientError(f"{self.name} {self._refusal}")

    def _pull(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        """The cotangents of the operands. With several outputs, `cotangent` has each one's."""
        raise GradientError(f"{self.name} {self._refusal}")

    def _is_linear(self, values: Sequence[Any], wanted: Wanted) -> bool:
        """Whether it is linear in the wanted operands, with the others held fixed."""
        return False

    def _transposed(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        """Like `_pull`, but the wanted operands and the output have only a shape and a dtype."""
        if not self._is_linear(values, wanted):
            raise not_linear(self.name)
        return self._pull(cotangent, output, values, wanted, params)
