"""Operations that users define: `Primitive` from a jvp rule, `custom_vjp` from foreign code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._apply import apply
from msgflux.autodiff._derivative import or_zeros, transpose_map
from msgflux.autodiff._families import dtype_of, shape_of
from msgflux.autodiff._nests import map_leaves
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import is_placeholder, resolve
from msgflux.autodiff._sweep import expand_to, fit_to
from msgflux.autodiff._tensor import Tensor, own_array
from msgflux.autodiff._types import Params, Rule, Wanted
from msgflux.basics.internal import name_of
from msgflux.errors import ArgumentError, GradientError, UsageError


def _read_only(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_read_only, value))
    if isinstance(value, np.ndarray):
        value = value.view()
        value.setflags(write=False)
    return value


def _derivative(value: Any) -> Any:
    return value if value is None or hasattr(value, "shape") else np.asarray(value)


class _Foreign(Operator):
    """Keeps users' functions from the arrays that tensors own, and checks what they return."""

    _foreign = True

    def __init__(self, name: str, forward: Rule, shape: Rule, outputs: int) -> None:
        if isinstance(outputs, bool) or not isinstance(outputs, int) or outputs < 1:
            raise ArgumentError(f"outputs must be a whole number from 1 up, not {outputs!r}.")
        if not callable(forward) or not callable(shape):
            raise UsageError(f"The forward function and the shape rule of {name} must be callable.")
        super().__init__(name, self._run, self._checked_shape)
        self.outputs = outputs
        self._function, self._shape_rule = forward, shape

    def __call__(self, /, *operands: object, **params: object) -> Any:
        """Apply it. Gradients flow to positional operands; keywords are fixed parameters."""
        for name, value in params.items():
            params[name] = map_leaves(functools.partial(self._fixed, name), value)
        return apply(self, operands, params)

    def _fixed(self, name: str, value: object) -> object:
        """A part of a parameter, as it is now: the caller may change it before a rule runs."""
        if isinstance(value, Tensor):
            raise UsageError(
                f"{self.name} got a tensor as the parameter {name}=, where no gradient can "
                "reach it. Pass it by position, or pass its value()."
            )
        return _read_only(value.copy()) if isinstance(value, np.ndarray) else value

    def _run(self, /, *values: object, **params: object) -> Any:
        result = self._function(*map(_read_only, values), **params)
        if self.outputs == 1 and isinstance(result, tuple):
            raise UsageError(
                f"{self.name} returned {len(result)} values. Give outputs={len(result)}."
            )
        return self._packed([own_array(one) for one in self._slots(result, "forward function")])

    def _checked_shape(self, /, *values: object, **params: object) -> Any:
        result = self._shape_rule(*values, **params)
        for spec in self._slots(result, "shape rule"):
            if not (
                isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], tuple | list)
            ):
                raise UsageError(
                    f"The shape rule of {self.name} must give (shape, dtype): {spec!r}."
                )
        return result

    def _slots(self, result: Any, rule: str) -> Sequence[Any]:
        return self._counted(self._each(result), self.outputs, rule)

    def _counted(self, result: Any, count: int, rule: str) -> Sequence[Any]:
        found = len(result) if isinstance(result, tuple | list) else None
        if found != count:
            raise UsageError(
                f"The {rule} of {self.name} must return a tuple of {count}, but returned "
                + (f"a {type(result).__name__}." if found is None else f"{found}.")
            )
        return result  # type: ignore[no-any-return]

    def _cotangents(self, result: Any, wanted: Wanted, rule: str) -> list[Any]:
        if len(wanted) == 1 and not isinstance(result, tuple):
            result = (result,)
        parts = self._counted(result, len(wanted), rule)
        for index, (part, want) in enumerate(zip(parts, wanted, strict=True)):
            if want and part is None:
                raise GradientError(
                    f"The {rule} of {self.name} gave None for operand {index}, which needs a "
                    "gradient. Return one, zeros if that is right, or detach() the operand."
                )
        return [_derivative(part) for part in parts]


class Primitive(_Foreign):
    """A new operation on tensors. Its jvp rule gives both modes, to every order.

    Reverse mode traces the rule on tangents that have no values, and transposes the trace. So
    write it with the NumPy functions that tensors support, or with other primitives, and keep it
    linear in the tangents. Each rule also gets the call's keyword parameters.

    Args:
        name: What errors and graphs call the operation.
        forward: `forward(*arrays)` computes the result, by any code at all.
        shape: `shape(*operands)` gives `(shape, dtype)`, or one such pair for each output. It may
            read only `shape` and `dtype`. Python numbers arrive as they are.
        jvp: `jvp(primals, tangents, output)` gives the output's tangent. With several outputs it
            gives a tuple; or pass a list with one rule for each, and only those needed are run.
        transpose: For a primitive that is applied to tangents. `transpose(cotangent, operands,
            linear)` gives a cotangent for each operand whose flag in `linear` is set, and `None`
            for the rest. Of those operands it may read only `shape` and `dtype`.
        outputs: How many arrays `forward` returns.
    """

    def __init__(
        self,
        name: str,
        forward: Rule,
        *,
        shape: Rule,
        jvp: Rule | Sequence[Rule] | None = None,
        transpose: Rule | None = None,
        outputs: int = 1,
    ) -> None:
        super().__init__(name, forward, shape, outputs)
        if isinstance(jvp, Sequence) and len(jvp) != outputs:
            raise ArgumentError(f"{name} has {outputs} outputs, but {len(jvp)} jvp rules.")
        self._jvp = jvp
        self._transpose = transpose

    def _push_slots(
        self,
        tangents: Sequence[Any],
        outputs: Sequence[Any],
        values: Sequence[Any],
        needed: Sequence[bool],
        params: Params,
    ) -> Sequence[Any]:
        if self._jvp is None:
            raise GradientError(
                f"{self.name} has no jvp rule, so no gradient can pass it. Give it jvp=, or "
                "detach() its operands."
            )
        arguments = _read_only((values, or_zeros(tangents, values), self._packed(outputs)))
        if isinstance(self._jvp, Sequence):
            rules = zip(self._jvp, needed, strict=True)
            results: Any = [rule(*arguments, **params) if need else None for rule, need in rules]
        else:
            results = self._slots(self._jvp(*arguments, **params), "jvp rule")
        if any(need and result is None for need, result in zip(needed, results, strict=True)):
            raise GradientError(f"The jvp rule of {self.name} gave None. Return the tangent.")
        return [
            expand_to(_derivative(result), value, self.name) if need else None
            for result, value, need in zip(results, outputs, needed, strict=True)
        ]

    def _pull(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        cotangents, outputs = self._each(cotangent), self._each(output)
        needed = [one is not None for one in cotangents]
        try:
            return transpose_map(
                lambda tangents: self._push_slots(tangents, outputs, values, needed, params),
                [value if want else None for value, want in zip(values, wanted, strict=True)],
                cotangents,
            )
        except Exception as error:
            error.add_note(f"This happened in transposing the jvp rule of {self.name}.")
            raise

    def _transposed(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        if self._transpose is None:
            raise GradientError(
                f"{self.name} is applied to a tangent, but has no transpose rule. Give it "
                "transpose= if it is linear."
            )
        cotangent = _read_only(self._packed(or_zeros(self._each(cotangent), self._each(output))))
        linear = tuple(map(bool, wanted))
        result = self._transpose(cotangent, _read_only(values), linear, **params)
        return self._cotangents(result, wanted, "transpose rule")


class _FirstOrder(_Foreign):
    """Foreign code that can be run, put off and traced, but has no derivative."""

    _refusal = (
        "comes from custom_vjp, which gives first derivatives in reverse mode only. For forward "
        "mode or higher orders, make it a Primitive with a jvp rule."
    )


class _CustomVjp(_FirstOrder):
    def __init__(self, forward: Rule, backward: Rule, shape: Rule | None, outputs: int) -> None:
        super().__init__(name_of(forward), forward, shape or self._shape_by_running, outputs)
        self._backward = backward
        self._immediate = shape is None

    def _shape_by_running(self, /, *values: object, **params: object) -> Any:
        if any(map(is_placeholder, values)):
            raise GradientError(f"{self.name} cannot be traced. Give custom_vjp a shape= rule.")
        result = self._run(*map(resolve, values), **params)
        return self._packed([(one.shape, one.dtype) for one in self._each(result)])

    def _pull(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        count, chosen = self.outputs, [index for index, want in enumerate(wanted) if want]
        given, outputs = self._each(cotangent), self._each(output)
        specs = [(shape_of(values[index]), dtype_of(values[index])) for index in chosen]

        def backward(*arrays: Any) -> Any:
            pair = self._packed(arrays[:count]), self._packed(arrays[count : 2 * count])
            result = self._backward(*pair, *arrays[2 * count :], **params)
            parts = self._cotangents(result, wanted, "backward function")
            found = [fit_to(parts[n], arrays[2 * count + n], self.name) for n in chosen]
            return found[0] if len(found) == 1 else tuple(found)

        # As an operation of its own, so that a lifted sweep can pass it tensors.
        shape = specs[0] if len(specs) == 1 else specs
        step = _FirstOrder(self.name, backward, lambda *_: shape, len(chosen))
        supply = iter(step._each(step(*or_zeros(given, outputs), *outputs, *values)))
        return [next(supply) if want else None for want in wanted]


def custom_vjp(
    forward: Rule, backward: Rule, *, shape: Rule | None = None, outputs: int = 1
) -> Callable[..., Any]:
    """Make an operation from foreign code and its gradient. Both get plain arrays.

    It gives first derivatives in reverse mode, and refuses any other.

    Args:
        forward: `forward(*arrays)` computes the result.
        backward: `backward(cotangent, output, *arrays)` gives a tuple with one gradient for each
            array. With several outputs, the first two are tuples.
        shape: `shape(*operands)` gives the result's `(shape, dtype)`, as for `Primitive`. Without
            it, the operation runs at once even in a lazy tape, and cannot be traced into a graph.
        outputs: How many arrays `forward` returns.
    """
    if not callable(backward):
        raise UsageError("custom_vjp takes two functions: custom_vjp(forward, backward).")
    return _CustomVjp(forward, backward, shape, outputs)
