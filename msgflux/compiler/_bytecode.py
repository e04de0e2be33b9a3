"""What a function's code reads, and whether all that it does is on the list.

It reads bytecode, since a function typed at a prompt has no source.
"""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

from msgflux.compiler._allowed import CHANGES, INSTRUCTIONS, MAKERS, NOT_ON_VALUES, PLAIN_TYPES

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_CONSTANT = ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
_BUILDS = ("BUILD_", "LIST_", "DICT_", "BINARY_OP", "END_FOR", "POP_ITER")
_IS_INSTANCE = ("LOAD_GLOBAL", "isinstance")
_PUSHES_NOTHING = ("STORE_", "PRECALL", "KW_NAMES")


class Read(NamedTuple):
    """A variable and the attributes after it, as in `np.linalg.norm`.

    Attributes:
        root: The variable, or `None` for a value that is known only when the code runs.
        is_compared: Whether it is the right side of an `is`.
        refusal: What the code does here that is not allowed, if anything.
    """

    line: int
    root: str | None = None
    attributes: tuple[str, ...] = ()
    is_global: bool = False
    is_compared: bool = False
    refusal: str | None = None


class _Step(NamedTuple):
    name: str
    argument: Any
    line: int
    effect: int  # on the height of the stack
    joins: bool  # whether a jump leads here


@lru_cache(maxsize=256)
def reads_of(code: CodeType, known: frozenset[str]) -> tuple[Read, ...]:
    """Refusals come first. `known` names the variables, globals apart, that have a value now."""
    return tuple(sorted(_reads(code, known), key=lambda read: read.refusal is None))


def _reads(code: CodeType, known: frozenset[str]) -> Iterator[Read]:
    steps, cells = list(_steps(code)), {*code.co_cellvars, *code.co_freevars}
    own, skipped = _own_variables(code, steps), set(_plain_type_tests(steps))
    for index, (name, argument, line, *_) in enumerate(steps):
        is_variable = name == "LOAD_DEREF" or (name == "LOAD_FAST" and argument not in cells)
        if index in skipped:
            continue
        if name == "LOAD_GLOBAL" or (is_variable and argument in known):
            start = index + 1
            if argument == "super":  # each version of Python spells `super()` in its own way
                found = (n for n in range(start, len(steps)) if steps[n].name in _ATTRIBUTE)
                start = next(found, start)
                if any(step.name == "LOAD_GLOBAL" for step in steps[index + 1 : start]):
                    yield Read(line, refusal="gives arguments to super()")
            chain = takewhile(lambda one: one.name in _ATTRIBUTE and not one.joins, steps[start:])
            attributes = tuple(step.argument for step in chain)
            end = start + len(attributes)
            is_compared = steps[end].name == "IS_OP" and not steps[end].joins
            skipped.update(range(index, end + is_compared))
            yield Read(line, argument, attributes, name == "LOAD_GLOBAL", is_compared)
        elif refusal := _refusal(steps, index, known, own):
            yield Read(line, refusal=refusal)
        elif name in _ATTRIBUTE and argument not in CHANGES:
            yield Read(line, None, (argument,))
        elif isinstance(argument, CodeType):
            yield from _reads(argument, known.intersection(argument.co_freevars))


def _refusal(steps: list[_Step], index: int, known: frozenset[str], own: set[str]) -> str | None:
    (name, argument, *_), before = steps[index], steps[index - 1]
    if name in _ATTRIBUTE:
        allowed = argument not in NOT_ON_VALUES or (argument in CHANGES and _loads(before, own))
        return None if allowed else f"uses .{argument}"
    if name in ("STORE_SUBSCR", "STORE_SLICE"):
        changed = steps[_source(steps, index, 1 if name == "STORE_SUBSCR" else 2)]
        return None if _loads(changed, own) else "changes an item of a value from outside"
    if name in ("STORE_ATTR", "STORE_GLOBAL") or (name.startswith("STORE_") and argument in known):
        return f"assigns to {argument}"
    if name == "IS_OP":  # two arguments that are one object are two in a trace
        return None if before.name in _CONSTANT else "compares two objects with `is`"
    if name == "MATCH_SEQUENCE":  # in newer NumPy an array matches, but a tensor does not
        return "matches a sequence pattern, where unpacking would compile"
    if name == "PUSH_EXC_INFO":  # it might catch what only a trace raises
        return None if steps[index + 1].name == "WITH_EXCEPT_START" else "has a `try`"
    is_template = name in _CONSTANT and isinstance(argument, str) and "%" in argument
    if is_template or name.startswith(("FORMAT_", "CONVERT_VALUE")):  # a trace has no values
        end = next(one for one in steps[index:] if re.match("RAISE|RETURN|STORE|.*JUMP", one.name))
        return None if end.name == "RAISE_VARARGS" else "formats text"
    return None if INSTRUCTIONS.match(name) else f"needs the instruction {name}"


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, with one spelling for the loads and the stores of local variables."""
    line = code.co_firstlineno
    for one in dis.get_instructions(code):
        line, joins = (one.positions and one.positions.lineno) or line, one.is_jump_target
        if names := re.findall("(?:LOAD|STORE)_FAST", one.opname):
            for name, variable in zip(
                names, one.argval if names[1:] else [one.argval], strict=True
            ):
                yield _Step(name, variable, line, 1 if name == "LOAD_FAST" else -1, joins)
        elif one.opname != "EXTENDED_ARG" or joins:
            is_item = one.opname == "BINARY_OP" and one.argrepr == "[]"
            name = "BINARY_SUBSCR" if is_item else one.opname
            yield _Step(name, one.argval, line, dis.stack_effect(one.opcode, one.arg), joins)


def _own_variables(code: CodeType, steps: list[_Step]) -> set[str]:
    """Those that only ever hold a new value, as in `rows = []`."""
    made = set[str]()
    others = {*code.co_freevars, *code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for index, step in enumerate(steps):
        if step.name in ("STORE_FAST", "STORE_DEREF"):
            (made if _is_new(steps, _source(steps, index, 0)) else others).add(step.argument)
    return made - others


def _is_new(steps: list[_Step], index: int) -> bool:
    if not steps[index].name.startswith("CALL"):
        return steps[index].name.startswith(_BUILDS)
    called = steps[_callee(steps, index)]
    return called.name == "GET_ITER" or called.argument in MAKERS  # 3.11 calls a comprehension


def _plain_type_tests(steps: list[_Step]) -> Iterator[int]:
    """The steps of tests such as `isinstance(x, tuple)`, which a tensor fails as an array does."""
    for end, step in enumerate(steps):
        if step.name == "CALL" and steps[start := _callee(steps, end)][:2] == _IS_INSTANCE:
            end -= steps[end - 1].name == "PRECALL"
            kinds = range(_source(steps, end, 1) + 1, end)
            names = {steps[n][:2] for n in kinds if not steps[n].name.startswith(_BUILDS)}
            if names <= {("LOAD_GLOBAL", name) for name in PLAIN_TYPES}:
                yield from (start, *kinds)


def _callee(steps: list[_Step], call: int) -> int:
    index = _source(steps, call, -steps[call].effect - 1)
    return index - (steps[index].name == "PUSH_NULL")


def _source(steps: list[_Step], index: int, depth: int) -> int:
    """Which step pushed the value that lies `depth` below the top of the stack, or 0 if unsure."""
    while index and not (steps[index].joins and depth == 0):
        index -= 1
        name, argument, _, effect, _ = steps[index]
        if name == "SWAP":
            depth = {0: argument - 1, argument - 1: 0}.get(depth, depth)
        elif name == "COPY" and depth == 0:
            depth = argument - 1
        elif depth < max(effect + name.startswith("UNPACK_"), not name.startswith(_PUSHES_NOTHING)):
            return index
        else:
            depth -= effect
    return 0


def _loads(step: _Step, variables: set[str]) -> bool:
    return step.name in ("LOAD_FAST", "LOAD_DEREF") and step.argument in variables
