"""The list of what compiled code may do and call. Whatever is not on it runs eagerly."""

import builtins
import functools
import itertools
import math
import operator
import re
from collections import deque, namedtuple
from types import FunctionType, GeneratorType, MethodType

import numpy as np

from msgflux import autodiff, nn
from msgflux.autodiff.internal import FUNCTIONS, Operator, ufunc_version

INSTRUCTIONS = re.compile(
    "(LOAD|STORE|DELETE)_(FAST|DEREF)|LOAD_(CONST|COMMON_CONSTANT|SMALL_INT|ASSERTION|CLOSURE)"
    "|BINARY_|UNARY_|COMPARE_OP|CONTAINS_OP|TO_BOOL"
    "|BUILD_(TUPLE|LIST|MAP|CONST_KEY_MAP|SLICE|STRING)|LIST_|DICT_|MAP_ADD|UNPACK_"
    "|JUMP|POP_|GET_ITER|FOR_ITER|END_FOR|NOT_TAKEN|RETURN_|YIELD_VALUE|RAISE_VARARGS|RERAISE"
    "|MATCH_(MAPPING|KEYS)|GET_LEN|GET_YIELD_FROM_ITER|SEND|END_SEND|CLEANUP_THROW"
    "|CALL|PRECALL|KW_NAMES|PUSH_NULL|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE"
    "|BEFORE_WITH|LOAD_SPECIAL|WITH_EXCEPT_START|COPY|SWAP|NOP|RESUME|EXTENDED_ARG"
)

_FUNCTIONS = {
    builtins: "abs all any bool callable dict divmod enumerate filter float int isinstance iter "
    "len list map max min next pow range reversed round slice sorted sum tuple zip",
    np: "arange array asarray broadcast_shapes c_ dtype empty eye finfo floating full geomspace "
    "identity iinfo indices integer issubdtype linspace logspace meshgrid ndarray ndindex ones r_ "
    "result_type s_ tri tril_indices triu_indices zeros",
    np.linalg: " ".join(np.linalg.__all__),
    autodiff: "Tensor checkpoint grad jacobian jvp no_grad tensor value_and_grad vjp",
    nn.functional: " ".join(nn.functional.__all__),
    functools: "partial reduce",
    itertools: "accumulate chain islice pairwise product",
    operator: "add matmul mul",
    math: " ".join(name for name in dir(math) if not name.startswith("_")),
}
_LISTED = {
    *(id(getattr(owner, name)) for owner, names in _FUNCTIONS.items() for name in names.split()),
    *(id(function) for function in FUNCTIONS if getattr(function, "__module__", "") != "_operator"),
    *(id(kind) for kind in vars(builtins).values() if kind in Exception.__subclasses__()),
    *(id(kind) for kind in [*np.sctypeDict.values(), IndexError, KeyError, NotImplementedError]),
    *(id(ufunc) for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc)),
}
_FIELD = type(namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_CONSTANTS = {bool, int, float, str, bytes, range, slice, type(None), type(...), _FIELD}
_TENSORS = {autodiff.Tensor, nn.Parameter}

CONTAINERS = (tuple, list, dict, deque, frozenset)
PLAIN_TYPES = ("bool", "dict", "int", "list", "str", "tuple")  # no array or tensor is one
MAX_ITEMS = 1000  # in a container, since each call compares them all

# What code may do to a list, a dict or an array that it has made itself.
CHANGES = {"append", "extend", "insert", "pop", "reverse", "sort", "update", "setdefault", "fill"}
# The calls that make one. Any other may give back a value from outside, or a view of it.
MAKERS = {"arange", "array", "copy", "dict", "eye", "identity", "linspace", "list", "sorted", "tri"}
MAKERS |= {name + end for name in ("empty", "full", "ones", "zeros") for end in ("", "_like")}
MAKERS |= {"concatenate", "stack", "tile", "tril", "triu", "where"}

_VALUES = (nn.Parameter, np.ndarray, *CONTAINERS, FunctionType, MethodType, GeneratorType, type)
_ON_VALUES = {name for name in dir(autodiff.Tensor) if not re.match("_|.*grad|backward", name)}
_ON_VALUES |= {"count", "get", "index", "items", "keys", "values"}
NOT_ON_VALUES = {"format", "type", *itertools.chain(*map(dir, _VALUES))} - _ON_VALUES

# The methods that Python and NumPy call, though the code does not name them.
_UNNAMED = "call enter exit next reversed round eq ne lt le gt ge"
PROTOCOLS = sorted(
    {name for name in dir(np.ndarray) if re.match("__(?!setstate|del|class|copy|deep)", name)}
    - {*dir(object)}
    | {f"__{name}__" for name in _UNNAMED.split()}
)

# The methods of a built-in layer or container that are taken on trust.
TRUSTED = {"forward", "get", "items", "keys", "values", *PROTOCOLS}
LISTINGS = {
    getattr(nn.Module, prefix + name)
    for prefix in ("", "named_")
    for name in ("children", "modules", "parameters")
}


def is_constant(value: object) -> bool:
    """Whether it cannot change, or is a tensor, whose values each call reads anew."""
    kind = type(value)
    is_scalar = isinstance(value, np.generic) and not issubclass(kind, np.void)  # which is a view
    return kind in _CONSTANTS or kind in _TENSORS or is_scalar or isinstance(value, np.dtype)


def is_named_tuple(kind: type) -> bool:
    return kind.__bases__ == (tuple,) and hasattr(kind, "_fields")


def is_listed(value: object) -> bool:
    """Whether it may be called. A user's primitive may, since each call runs its code."""
    if id(value) in _LISTED or isinstance(value, Operator):
        return True
    return isinstance(value, np.ufunc) and ufunc_version(value) is not None  # one of SciPy's


def has_attributes(value: object) -> bool:
    """Whether its attributes are places to watch, where those of data are methods."""
    is_data = is_constant(value) or type(value) in (np.ndarray, *CONTAINERS)
    return isinstance(value, type) or not (is_data or is_listed(value))
