"""Ufuncs on one or two operands, which are most of what programs do, with their loops unrolled.

On small arrays the bookkeeping costs more than the arithmetic. Each shortcut takes only the usual
case, of computed tensors and numbers outside any lazy tape or trace, and leaves the rest to the
gate.
"""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from msgflux.autodiff._apply import NO_PARAMS, apply, result_of
from msgflux.autodiff._families import Elementwise
from msgflux.autodiff._scope import grad_scope
from msgflux.autodiff._tensor import Tensor

_scope = grad_scope.get


class Unary(Elementwise):
    def _shortcut(self, x: Any) -> Any:
        scope = _scope()
        if scope.stage is None and isinstance(x, Tensor) and type(a := x._data) is ndarray:
            source = x._source
            return result_of(
                self,
                (a,),
                NO_PARAMS,
                None if source is None else (source,),
                self._forward(a),
                scope,
            )
        return apply(self, (x,), NO_PARAMS)

    def _pull(
        self,
        cotangent: Any,
        output: Any,
        values: Sequence[Any],
        wanted: Sequence[Any],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        partial = self._partials[0]
        return (partial and partial(cotangent, output, values[0]),)


class Binary(Elementwise):
    def _shortcut(self, x: Any, y: Any) -> Any:
        scope, a, b, left, right = _scope(), None, None, None, None
        if isinstance(x, Tensor):
            if type(x._data) is ndarray:
                a, left = x._data, x._source
        elif type(x) in (float, int):
            a = x
        if isinstance(y, Tensor):
            if type(y._data) is ndarray:
                b, right = y._data, y._source
        elif type(y) in (float, int) and a is not x:
            b = y
        if a is not None and b is not None and scope.stage is None:
            try:
                output = self._forward(a, b)
            except ValueError:
                pass  # the gate explains it
            else:
                sources = None if left is None and right is None else (left, right)
                return result_of(self, (a, b), NO_PARAMS, sources, output, scope)
        return apply(self, (x, y), NO_PARAMS)

    def _pull(
        self,
        cotangent: Any,
        output: Any,
        values: Sequence[Any],
        wanted: Sequence[Any],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        (first, second), (x, y) = self._partials, values
        return (
            first(cotangent, output, x, y) if wanted[0] and first else None,
            second(cotangent, output, x, y) if wanted[1] and second else None,
        )
