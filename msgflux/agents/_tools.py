"""Functions, modules and agents, as a model sees and calls them."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import httpx
import numpy as np
import pydantic_core

from msgflux.agents._signatures import Arguments, Declared, Signature, receiver
from msgflux.autodiff import Tensor
from msgflux.basics.internal import name_of
from msgflux.bridge.internal import Mode
from msgflux.errors import ArgumentError, UsageError
from msgflux.models import ToolSpec
from msgflux.nn import Lambda, Module
from msgflux.nn.internal import Args, Flow, Kwargs, Wrapper, call_step, innermost

Tools = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what OpenAI accepts; without dots, it fits in a path


class Tool(Module):
    """A member of `agent.tools`."""

    _uncopied = ("_signature",)  # it holds a class made at run time, which pickle could not find

    @property
    def spec(self) -> ToolSpec:
        """What the model is told."""
        signature = self._signature
        return ToolSpec(
            name=self.name, description=signature.description, parameters=signature.schema
        )

    @cached_property
    def _signature(self) -> Signature | Declared:
        return getattr(receiver(self), "_declared", None) or Signature(self, self.name)

    def _bind(self, data: dict[str, Any]) -> Arguments:
        """The arguments of a call, from the model's JSON. Raises `Invalid`."""
        return self._signature.bind(data)


class FunctionTool(Tool, Lambda):
    """A function, which is taken to reach outside."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.external = self.module is None  # `module.acall` is no more external than its module


class ModuleTool(Tool, Flow, Wrapper):
    """A module in the role of a tool. A hook on this leaves the module's other callers alone."""

    def __init__(self, step: Module) -> None:
        self.step = step

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        return await call_step(self.step, mode, args, kwargs)


def as_tools(tools: Tools) -> dict[str, Tool]:
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise UsageError(f"tools takes a list or a dict, not {type(tools).__name__}: tools=[...].")
    found: dict[str, Tool] = {}
    pairs = tools.items() if isinstance(tools, Mapping) else ((_name(one), one) for one in tools)
    for name, step in pairs:
        if not callable(step):
            fix = " To pass several, write *tools." if isinstance(step, list | tuple) else ""
            raise UsageError(f"A tool is a function or a module, not {type(step).__name__}.{fix}")
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ArgumentError(
                f"A tool's name is 1 to 64 ASCII letters, digits, _ or -, not {name!r}. "
                'Choose one with a dict: tools={"name": tool}.'
            )
        if name in found:
            raise ArgumentError(
                f"Two tools are called {name!r}. Name them with a dict: "
                'tools={"first": a, "second": b}.'
            )
        found[name] = tool = _as_tool(step, name)
        tool.spec  # noqa: B018 - so that a bad signature is refused now, not in the first run
    return found


def _as_tool(step: Callable[..., Any], name: str) -> Tool:
    if isinstance(step, Tool) and step.name == name:
        return step
    if isinstance(step, Module):
        inner = innermost(step)
        if isinstance(inner, Lambda) and inner.module is None and not isinstance(inner, Tool):
            inner.external = True  # as the function is when it is a tool by itself
    tool = ModuleTool(step) if isinstance(step, Module) else FunctionTool(step)
    tool.name = name
    return tool


def _name(step: Any) -> str:
    while isinstance(step, Module):
        inner = receiver(step)
        if "name" in vars(step) or inner is step:
            return step.name
        step = step.step if isinstance(step, Wrapper) else inner
    return name_of(step)


def as_text(result: Any, name: str) -> str:
    """A tool's result for the model: text as it is, and anything else as JSON."""
    if isinstance(result, httpx.Response):
        return result.text
    if isinstance(result, str):
        return result
    try:
        return pydantic_core.to_json(_in_order(result), fallback=_plain).decode()
    except pydantic_core.PydanticSerializationError as error:
        raise UsageError(
            f"The tool {name!r} returned a {type(result).__name__} that cannot be written as JSON. "
            "Return text, numbers, lists, dicts, dataclasses or pydantic models."
        ) from error


def _in_order(value: Any) -> Any:
    """A set's order changes from process to process, and a replay must send the same text."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if type(value) is dict:
        return {key: _in_order(item) for key, item in value.items()}
    return [_in_order(item) for item in value] if type(value) in (list, tuple) else value


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = value.value()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
