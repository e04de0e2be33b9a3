"""What a model may pass to a function or a module, read from its signature and docstring."""

import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, create_model

from msgflux.agents._typed import Invalid, Schema, Typed, drop_nulls, no_schema
from msgflux.errors import UsageError
from msgflux.nn import Batch, Fallback, Lambda, Module, Parallel, Race, Sequential
from msgflux.nn.internal import Wrapper, runs_aforward

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def receiver(step: Any) -> Any:
    """The function or module that gets the arguments which flow modules only pass on."""
    if isinstance(step, Lambda):
        return receiver(step.function)
    if isinstance(step, Wrapper) and not isinstance(step, Batch):
        return receiver(step.step)
    if type(step) in (Sequential, Fallback, Parallel, Race):
        return receiver(next(step.children(), None))
    if inspect.ismethod(step) and step.__name__ == "acall":
        return receiver(step.__self__)
    return step


def body_of(target: Any) -> Any:
    """The callable whose signature is the target's."""
    if not isinstance(target, Module):
        return target
    if hasattr(target, "_as_tool"):
        return target._as_tool
    return getattr(target, "aforward" if runs_aforward(target) else "forward")


class Signature:
    """A step's description, the schema of its arguments, and their validator."""

    def __init__(self, step: Callable[..., Any], name: str) -> None:
        target = receiver(step)
        function = body_of(target)
        self._parameters = _open_parameters(function, name)
        while isinstance(function, partial):
            function = function.func
        self.description, notes = _documentation(target, function)
        fields: dict[str, Any] = {}
        # Under aliases, because a parameter may be called `schema`, `_id` or `model_config`.
        for index, parameter in enumerate(self._parameters):
            note: dict[str, Any] = {"alias": parameter.name}
            if notes.get(parameter.name):
                note["description"] = notes[parameter.name]
            kind, *own = _annotated(_type_of(parameter, function, name))
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p{index}"] = (Annotated[kind, Field(**note), *own], default)
        what = f"the arguments of the tool {name!r}"
        try:
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self._typed = Typed(model, what)
        except (PydanticUserError, UsageError) as error:
            for parameter, (kind, _) in zip(self._parameters, fields.values(), strict=True):
                _refuse_unsuppliable(kind.__origin__, parameter.name, name)
            if isinstance(error, UsageError):
                raise
            raise no_schema(what, error) from error
        self.schema = {key: value for key, value in self._typed.schema.items() if key != "title"}

    def bind(self, data: dict[str, Any]) -> Arguments:
        """Every argument, defaults too, so that a hook sees all that the tool will."""
        valid = self._typed.validate(data)
        args, kwargs = [], {}
        for index, parameter in enumerate(self._parameters):
            value = getattr(valid, f"p{index}")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[parameter.name] = value
        return tuple(args), kwargs


class Declared:
    """A signature that a server has stated, and checks for itself."""

    def __init__(self, description: str, schema: Schema) -> None:
        self.description = description
        self.schema = {"properties": {}, **schema}

    def bind(self, data: dict[str, Any]) -> Arguments:
        try:
            drop_nulls(data, self.schema, self.schema)
        except RecursionError:
            raise Invalid("nested too deeply") from None
        return (), data


def _open_parameters(function: Any, name: str) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = None
    named = [
        one for one in parameters or () if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    if parameters is None or (parameters and not named):
        raise UsageError(
            f"The tool {name!r} does not name its parameters, so no model can be told of them. "
            "Call it from a function or a module that does."
        )
    # What `partial` has bound, such as a user's id, is not for the model to see or change.
    bound = function.keywords if isinstance(function, partial) else ()
    return [one for one in named if one.name not in bound]


def _refuse_unsuppliable(kind: Any, parameter: str, name: str) -> None:
    try:
        Typed(kind, f"the parameter {parameter!r} of the tool {name!r}")
    except UsageError as error:
        raise UsageError(
            f"{error} If no model should supply it, leave it out: the tool gets a live object from "
            "mf.dependency(), given to ExecutionContext(deps=[...]), and a fact such as the user's "
            "id from mf.metadata()."
        ) from None


def _annotated(kind: Any) -> tuple[Any, ...]:
    return (kind.__origin__, *kind.__metadata__) if hasattr(kind, "__metadata__") else (kind,)


def _type_of(parameter: inspect.Parameter, function: Any, name: str) -> Any:
    """One at a time, as other annotations may name what is imported only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    if not inspect.isroutine(function):
        function = getattr(function, "__init__" if isinstance(function, type) else "__call__")
    names = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["it"]
    except NameError as error:
        raise UsageError(
            f"The type of {parameter.name!r} in the tool {name!r} cannot be found: {error}. "
            "Define or import it at the top level of the tool's file."
        ) from None


def _documentation(target: Any, function: Any) -> tuple[str, dict[str, str | None]]:
    """The description, and a note for each parameter."""
    texts = [function.__doc__]
    if isinstance(target, Module):
        texts = [getattr(target, "description", None), *texts, type(target).__doc__]
    elif not inspect.isroutine(function):
        texts.insert(0, vars(type(function)).get("__call__", lambda: None).__doc__)
    parsed = [docstring_parser.parse(text) for text in texts if isinstance(text, str) and text]
    description = next((one.description for one in parsed if one.description), "")
    notes = {note.arg_name: note.description for one in parsed[::-1] for note in one.params}
    return description.strip(), notes
