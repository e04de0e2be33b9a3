"""The table through which NumPy's functions reach their versions for tensors."""

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from msgflux.autodiff._types import DType, Params, Rule
from msgflux.errors import UnsupportedError, UsageError

F = TypeVar("F", bound=Callable[..., Any])

Sample = Callable[[Rule, Rule], Any]
"""A use of a function, as `lambda f, x: f(x(2, 3), axis=0)`, where `x` makes random inputs."""

FUNCTIONS: dict[Rule, Rule] = {}
SAMPLES: dict[Rule, tuple[Sample, ...]] = {}
_SCIPY: dict[str, Rule] = {}

_TORCH_NAMES = {"dim": "axis", "keepdim": "keepdims"}


def implements(function: Rule, *samples: Sample) -> Callable[[F], F]:
    """Register the tensor version of a NumPy function, with the samples that tests run it on."""
    if not samples:
        raise UsageError(f"{numpy_name(function)} cannot be registered without sample inputs.")

    def register(implementation: F) -> F:
        FUNCTIONS[function] = implementation
        SAMPLES[function] = samples
        return implementation

    return register


def scipy_function(name: str) -> Rule:
    """What stands for a function of `scipy.special` in the table. Only a call imports SciPy."""

    def function(*args: object) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)(*args)

    function.__name__, function.__module__ = name, "scipy.special"
    return _SCIPY.setdefault(name, function)


def ufunc_version(ufunc: np.ufunc) -> Rule | None:
    """The version for tensors of one of NumPy's or SciPy's ufuncs, if there is one."""
    found = FUNCTIONS.get(ufunc)
    if found is None and (name := ufunc.__name__) in _SCIPY:
        is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
        return FUNCTIONS.get(_SCIPY[name]) if is_scipys else None
    return found


def numpy_name(function: Rule) -> str:
    module = getattr(function, "__module__", None)
    if getattr(np, function.__name__, None) is function:
        module = "numpy"
    return ".".join(filter(None, [module, function.__name__])).replace("numpy.", "np.", 1)


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} is not supported on tensors. If no gradient is needed there, pass t.value(). "
        "Otherwise write it with supported functions, or give it a rule with "
        "msgflux.autodiff.Primitive or custom_vjp."
    )


def call_function(function: Rule, args: tuple[object, ...], kwargs: Params) -> Any:
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        raise unsupported(numpy_name(function))
    if "out" in kwargs and kwargs["out"] is None:
        kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        # With no frame of the implementation in the traceback, its signature refused the call.
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
    names = _refused(function, args, kwargs)
    for name in names:
        if _TORCH_NAMES.get(name) in inspect.signature(implementation).parameters:
            raise UnsupportedError(
                f"{numpy_name(function)} takes no {name}=. Write {_TORCH_NAMES[name]}= instead."
            )
    options = ", ".join(f"{name}=" for name in names) or f"{len(args)} positional arguments"
    raise unsupported(f"{numpy_name(function)} with {options}")


def _refused(function: Rule, args: tuple[object, ...], kwargs: Params) -> list[str]:
    """The names of the given options that the tensor version does not take."""
    known = inspect.signature(FUNCTIONS[function]).parameters
    try:
        theirs = list(inspect.signature(function).parameters.values())[: len(args)]
    except (TypeError, ValueError):  # some of NumPy's C functions have no signature
        theirs = []
    # An argument with no default is an operand, whatever each side calls it.
    given = [
        one.name
        for one in theirs
        if one.kind is one.POSITIONAL_OR_KEYWORD and one.default is not one.empty
    ]
    if not any(one.kind is one.VAR_KEYWORD for one in known.values()):
        given += kwargs
    return [name for name in given if name not in known]


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    implementation = ufunc_version(ufunc)
    if implementation is None or method != "__call__":
        raise unsupported(numpy_name(ufunc) + ("" if method == "__call__" else f".{method}"))
    if not kwargs:
        return implementation(*inputs)
    dtype = kwargs.pop("dtype", None)
    if "out" in kwargs:
        raise UnsupportedError(
            f"{numpy_name(ufunc)} with out= would write a tensor into an array, and so would "
            "`array += tensor`. Write `array = array + tensor`."
        )
    refused = [f"{key}=" for key in kwargs if (ufunc, key) != (np.vecdot, "axis")]
    if refused:
        raise unsupported(f"{numpy_name(ufunc)} with {', '.join(refused)}")
    if dtype is not None:
        inputs = _for_result(ufunc, inputs, np.dtype(dtype))
    return implementation(*inputs, **kwargs)


def _for_result(ufunc: np.ufunc, inputs: tuple[Any, ...], dtype: DType) -> tuple[Any, ...]:
    """The inputs, cast as NumPy would for a result of `dtype`. A comparison's stay as they are."""
    values = [x if type(x) in (int, float) or hasattr(x, "dtype") else np.array(x) for x in inputs]
    kinds = (*(getattr(x, "dtype", type(x)) for x in values), *[None] * ufunc.nout)
    loop = ufunc.resolve_dtypes(kinds, signature=(*[None] * ufunc.nin, *[dtype] * ufunc.nout))
    return tuple(
        x.astype(kind) if hasattr(x, "astype") else np.asarray(x, kind)
        for x, kind in zip(values, loop, strict=False)
    )
