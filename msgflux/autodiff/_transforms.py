"""Derivatives of functions, with JAX's conventions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._backward import conform, is_lifted
from msgflux.autodiff._derivative import Derivative, fresh, or_zeros
from msgflux.autodiff._messages import untracked
from msgflux.autodiff._nests import leaves_like, leaves_of, map_leaves, refill
from msgflux.autodiff._node import Leaf
from msgflux.autodiff._scope import GradBlock, grad_scope
from msgflux.autodiff._sweep import Path
from msgflux.autodiff._tensor import Tensor, Value, as_tensor, unshared
from msgflux.autodiff._tensor_base import check_unspent
from msgflux.basics.internal import is_async, name_of
from msgflux.bridge.internal import discard
from msgflux.errors import ArgumentError, GradientError, ShapeError, UsageError

_Function = Callable[..., Any]
_Argnums = int | Sequence[int]


class _Run:
    """One recorded run of a function, with some of its arguments replaced by fresh inputs."""

    def __init__(
        self, f: _Function, args: Sequence[Any], argnums: _Argnums, has_aux: bool = False
    ) -> None:
        self._name, self._has_aux = name_of(f), has_aux
        single = isinstance(argnums, int)
        positions = _positions((argnums,) if isinstance(argnums, int) else argnums, len(args))
        lifted = is_lifted()
        self.args = list(args)
        for position in positions:
            self.args[position] = map_leaves(lambda x: _input(x, lifted), args[position])
        chosen = tuple(self.args[position] for position in positions)
        self.primals = chosen[0] if single else chosen
        self.inputs: list[Tensor] = leaves_of(chosen)
        self._given = leaves_of([args[position] for position in positions])

    def call(self, f: _Function, /, **kwargs: Any) -> Self:
        with self.block():
            self.finish(f(*self.args, **kwargs))
        return self

    def block(self) -> GradBlock:
        """Where the function runs. Its inputs know it, even in a thread that lost the context."""
        block = GradBlock(record=True)
        for tensor in self.inputs:
            if type(tensor._source) is Leaf:
                tensor._source._recording = block.recording
        return block

    def finish(self, result: object) -> None:
        if inspect.isawaitable(result):
            discard(result)
            raise UsageError(
                f"{self._name} returned an awaitable. Only grad and value_and_grad take an async "
                "function, and it must be an `async def`."
            )
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise UsageError(f"With has_aux=True, {self._name} must return (value, aux).")
            result, self._aux = result
        if result is None:
            raise UsageError(f"{self._name} returned None. Return the value to differentiate.")
        self.result = map_leaves(as_tensor, result)
        self.outputs: list[Tensor] = leaves_of(self.result)
        self.derivative = Derivative(self.inputs, self.outputs)
        self._check_parameters_are_used()

    def _check_parameters_are_used(self) -> None:
        """A module reads its own parameters, so the argument would miss their gradient."""
        parameters = [p for p in self._given if isinstance(p, Tensor) and p._is_parameter]
        if not parameters:
            return
        path = Path(y._source for y in self.outputs if y._source is not None)
        reached = path.keys | path.starts.keys()
        ignores_all = reached.isdisjoint(x.grad_key for x in self.inputs)
        if any(p.grad_key in reached if p.requires_grad else ignores_all for p in parameters):
            raise GradientError(
                f"{self._name} reads a parameter directly and does not use that argument there, so "
                "its gradient would be wrong. A module reads its own parameters: run it inside "
                "`with mf.Tape(grad=True) as tape:`, and call tape.gradient(loss, "
                "module.parameters()). If the parameter is only a starting point, pass p.detach()."
            )

    def value(self) -> Any:
        return map_leaves(_export, self.result)

    def aux(self) -> Any:
        return map_leaves(lambda x: _export(x) if isinstance(x, Tensor) else x, self._aux)

    def with_aux(self, value: object) -> Any:
        return (value, self.aux()) if self._has_aux else value

    def pull(self, cotangents: Sequence[ArrayLike | None]) -> list[Value]:
        """The inputs' cotangents, as tensors if lifted and else as arrays."""
        lifted = is_lifted()
        seeds = [
            None if seed is None else conform(seed, output, "cotangent", lifted)
            for seed, output in zip(cotangents, self.outputs, strict=True)
        ]
        return or_zeros(self.derivative.pull(seeds, lifted), self.inputs)

    def gradient(self) -> Any:
        output = self.result
        if not isinstance(output, Tensor) or output.shape != ():
            found = f"shape {output.shape}" if isinstance(output, Tensor) else type(output).__name__
            raise ShapeError(
                f"A gradient needs a function that returns one number, but {self._name} returned "
                f"{found}. Reduce it with sum(), or use mf.jacobian or mf.vjp."
            )
        if output.dtype.kind != "f":
            raise GradientError(f"{self._name} returned {output.dtype}, which has no gradient.")
        return refill(self.primals, map(_export, self.pull([np.ones((), output.dtype)])))


def _positions(argnums: Sequence[int], count: int) -> list[int]:
    positions = [n % count for n in argnums if isinstance(n, int) and -count <= n < count]
    if len(set(positions)) != len(argnums):
        raise ArgumentError(
            f"argnums {tuple(argnums)} must name different positional arguments, but the call has "
            f"{count}. An argument to differentiate cannot be passed by keyword."
        )
    return positions


def _input(value: ArrayLike, lifted: bool) -> Tensor:
    if isinstance(value, Tensor):
        check_unspent(value)
        if not lifted and value._is_recorded():
            value._values_for("Differentiating outside its tape's context")
    return fresh(as_tensor(value), lifted)


def _export(value: Value) -> Value:
    """An array that the caller owns or, inside another derivative, a tensor."""
    if not is_lifted():
        return np.array(value.value() if isinstance(value, Tensor) else value)
    tensor = as_tensor(value)  # a rule may give one tensor to two inputs
    return tensor.detach() if grad_scope.get().paused else unshared(tensor)


def _differentiated(
    f: _Function, argnums: _Argnums, has_aux: bool, answer: Callable[[_Run], Any]
) -> _Function:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return answer(_Run(f, args, argnums, has_aux).call(f, **kwargs))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        run = _Run(f, args, argnums, has_aux)
        with run.block():
            run.finish(await f(*run.args, **kwargs))
        return answer(run)

    return functools.wraps(f, updated=())(awaited if is_async(f) else plain)


def grad(f: _Function, argnums: _Argnums = 0, *, has_aux: bool = False) -> _Function:
    """Make a function that gives the gradient of `f`, which returns one number.

    Arguments may be arrays, or arrays inside tuples, lists and dicts. The result is nested in the
    same way: arrays when outermost, and tensors inside another derivative or a gradient tape.

    A module reads its own parameters and not an argument, so to pass them here raises
    `GradientError`. Use `Tape.gradient` for those.

    Args:
        f: The function, in plain NumPy. If it is an `async def`, so is the result.
        argnums: The position of the argument to differentiate, or a tuple of several.
        has_aux: Whether `f` returns `(value, aux)`, where `aux` is anything that is not to be
            differentiated. The function made then gives `(gradient, aux)`. Tensors in its tuples,
            lists and dicts come back as the gradient does, and a subclass of dict as a plain one.
    """
    return _differentiated(f, argnums, has_aux, lambda run: run.with_aux(run.gradient()))


def value_and_grad(f: _Function, argnums: _Argnums = 0, *, has_aux: bool = False) -> _Function:
    """Like `grad`, but the function made gives `(value, gradient)`.

    With `has_aux`, it gives `((value, aux), gradient)`.
    """
    return _differentiated(
        f, argnums, has_aux, lambda run: (run.with_aux(run.value()), run.gradient())
    )


def jacobian(f: _Function, argnums: _Argnums = 0, *, has_aux: bool = False) -> _Function:
    """Make a function that gives the Jacobian of `f`, of shape `output.shape + input.shape`.

    It takes one backward pass for each element of the output. `has_aux` is as for `grad`.
    """

    def blocks(run: _Run, slot: int) -> Any:
        output, rows = run.outputs[slot], []
        for index in np.ndindex(output.shape):
            seed = np.zeros(output.shape, output.dtype)
            seed[index] = 1
            rows.append(run.pull([seed if n == slot else None for n in range(len(run.outputs))]))
        stacks = (
            np.stack([row[n] for row in rows]) if rows else np.zeros(0, x.dtype)
            for n, x in enumerate(run.inputs)
        )
        pairs = zip(stacks, run.inputs, strict=True)
        return refill(run.primals, (_export(s.reshape(output.shape + x.shape)) for s, x in pairs))

    def answer(run: _Run) -> Any:
        return run.with_aux(refill(run.result, (blocks(run, n) for n in range(len(run.outputs)))))

    return _differentiated(f, argnums, has_aux, answer)


def jvp(
    f: _Function, primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: `f(*primals)`, and its derivative in the direction of the tangents.

    Args:
        f: The function, in plain NumPy.
        primals: A tuple of the function's arguments.
        tangents: A tuple with a tangent for each argument, in that argument's shape.
        has_aux: Whether `f` returns `(value, aux)`. Then `aux` is a third result.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise UsageError("primals and tangents are tuples: write mf.jvp(f, (x,), (v,)).")
    run, lifted = _Run(f, primals, range(len(primals)), has_aux).call(f), is_lifted()
    pairs = zip(leaves_like(run.primals, tangents, "tangents"), run.inputs, strict=True)
    found = run.derivative.push([conform(*pair, "tangent", lifted) for pair in pairs], lifted)
    results = run.value(), refill(run.result, map(_export, or_zeros(found, run.outputs)))
    return (*results, run.aux()) if has_aux else results


def vjp(f: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: `f(*primals)`, and a function from its cotangent to a tuple of theirs.

    With `has_aux`, `f` returns `(value, aux)`, and `aux` is a third result.
    """
    run = _Run(f, primals, range(len(primals)), has_aux).call(f)
    cut = not (is_lifted() or grad_scope.get().paused) and any(
        isinstance(x, Tensor) and x._source is not None for x in leaves_of(primals)
    )

    def pull_back(cotangent: object) -> Any:
        if cut and grad_scope.get().recording is not None:
            raise untracked(f"The vjp of {name_of(f)}")
        found = run.pull(leaves_like(run.result, cotangent, "cotangents"))
        return refill(run.primals, map(_export, found))

    return (run.value(), pull_back, run.aux()) if has_aux else (run.value(), pull_back)
