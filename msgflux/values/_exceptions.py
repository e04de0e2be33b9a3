"""Exceptions, with what caused them, in and out of snapshots, and copies that hold no data."""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from types import BuiltinFunctionType
from typing import Any

from msgflux.basics.internal import Json, message_of
from msgflux.errors import MsgfluxError
from msgflux.values._classes import attributes_of, class_name, loaded, set_attributes, stable_name
from msgflux.values._reader import Reader, Tagged
from msgflux.values._writer import HIDDEN, Writer

_MAX_CAUSES = 10  # an SDK's error is already four steps from the socket's

# What built-in errors hold outside `args` and `__dict__`.
_BUILT_IN = {
    OSError: ("filename", "filename2"),
    ImportError: ("name", "path"),
    AttributeError: ("name",),
}

# The attributes that say how to handle an error.
_CODES = ("status", "status_code", "code", "returncode")
_FACTS = ("retryable", "retry_after", "in_doubt", "errno", *_CODES)


def encode_exception(writer: Writer, error: BaseException) -> Json:
    noted = len(writer.unstored)
    attributes = attributes_of(error)
    for name in _built_in_names(error):
        if (held := getattr(error, name)) is not None:
            attributes[name] = held
    data: dict[str, Json] = {
        "$": "exception",
        "types": _types(writer, error),
        "message": writer.text(message_of(error)),
        "args": writer.each(list(error.args), list),
        "attributes": writer.fields(attributes.items()),
    }
    if type(error) is loaded("pydantic_core", "ValidationError"):
        data["validation"] = _validation(writer, error)
    data |= _chain(writer, error, names_only=False)
    del writer.unstored[noted:]  # an error is replayed without the parts that it lacks
    return data


def _types(writer: Writer, error: BaseException) -> Json:
    kind, *bases = (base for base in type(error).__mro__ if issubclass(base, BaseException))
    return [writer.name_of(kind), *map(class_name, bases)]


def _built_in_names(error: BaseException) -> list[str]:
    return [name for base, names in _BUILT_IN.items() if isinstance(error, base) for name in names]


def _chain(writer: Writer, error: BaseException, *, names_only: bool) -> dict[str, Json]:
    cause, context = error.__cause__, error.__context__
    suppressed = error.__suppress_context__
    data: dict[str, Json] = {"suppressed": True} if suppressed else {}
    if cause is not None and context is cause:  # `raise ... from error`: store it once
        data["context_is_cause"], context = True, None
    # A context is often suppressed because it quotes what must not be shown, such as a header.
    links = ("cause", cause, names_only), ("context", context, names_only or suppressed)
    for name, linked, hide in links:
        if linked is not None and (snapshot := _linked(writer, linked, names_only=hide)):
            data[name] = snapshot
    return data


def _linked(writer: Writer, error: BaseException, *, names_only: bool) -> Json:
    if writer.causes >= _MAX_CAUSES or id(error) in writer.within:
        return None
    writer.causes += 1
    try:
        whole = None if names_only else writer.attempt(None, error)
        return whole if _is_exception(whole) else _names(writer, error)
    finally:
        writer.causes -= 1


def _names(writer: Writer, error: BaseException) -> Json:
    """An error's classes, and those of the errors behind it, with nothing that they say."""
    args: list[Json] = []
    writer.within.add(id(error))
    try:
        if isinstance(error, BaseExceptionGroup):
            members = (_linked(writer, member, names_only=True) for member in error.exceptions)
            args = ["", [member for member in members if member]]
        chain = _chain(writer, error, names_only=True)
    finally:
        writer.within.discard(id(error))
    types = _types(writer, error)
    return {
        "$": "exception",
        "types": types,
        "message": None,
        "args": args,
        "attributes": {},
        **chain,
    }


def _validation(writer: Writer, error: Any) -> Json:
    title, _, input_type, hide_input = error.__reduce__()[1]  # the only way to the last two
    errors: list[Json] = []
    for detail in error.errors():
        secret = next(filter(writer.policy.hides, detail["loc"]), None)
        data = writer.fields((k, detail[k]) for k in ("type", "loc", "msg", "ctx") if k in detail)
        data["input"] = HIDDEN if hide_input else writer.attempt(secret, detail["input"])
        errors.append(data if "url" in detail else {**data, "custom": True})
    options = {"input_type": input_type, "hide_input": hide_input}
    return {"title": writer.text(title), "errors": errors, **options}


def _is_exception(data: object) -> bool:
    return isinstance(data, dict) and data.get("$") == "exception"


def _members(data: Tagged) -> list[Tagged]:
    """The snapshots of the errors in an exception group."""
    if "builtins:BaseExceptionGroup" in data["types"]:
        match data["args"]:
            case [_, list(members) | {"items": list(members)} | {"value": list(members)}]:
                return [member for member in members if _is_exception(member)]
    return []


def errors_in(snapshot: Any) -> Iterator[tuple[str, Json]]:
    """The class and message of an error, and of each cause, context and group member in it.

    The message is a snapshot, or `None` where only the class was recorded.
    """
    match snapshot:
        case {"$": "exception", "types": [str(name), *_], "args": _, "message": message}:
            yield stable_name(name), message
            for linked in (snapshot.get("cause"), snapshot.get("context"), *_members(snapshot)):
                yield from errors_in(linked)


def decode_exception(reader: Reader, data: Tagged) -> BaseException:
    # Few will look at what an error holds, so only its class and a group's members must be exact.
    if members := _members(data):
        args = [reader.lenient(data["args"][0]), list(map(reader.value, members))]
        if isinstance(stored := data["args"][1], dict) and stored["$"] == "tuple":
            args[1] = tuple(args[1])
    else:
        args = reader.lenient(data["args"])
    error = _nearest(reader, data, args)
    cause = reader.lenient(data.get("cause"))
    context = cause if data.get("context_is_cause") else reader.lenient(data.get("context"))
    # Past the class's own __setattr__, which a frozen dataclass has.
    BaseException.__setattr__(error, "__cause__", cause)
    BaseException.__setattr__(error, "__context__", context)
    BaseException.__setattr__(error, "__suppress_context__", bool(data.get("suppressed")))
    return error


def _nearest(reader: Reader, data: Tagged, args: list[object]) -> BaseException:
    """The error as its own class, or else as a class of that name below its nearest base."""
    names, message = list(map(stable_name, data["types"])), reader.value(data["message"])
    attributes = {name: reader.lenient(item) for name, item in data["attributes"].items()}
    validation = reader.lenient(data.get("validation"))
    for name in names:
        if (cls := reader.find_imported(name, BaseException)) is None:
            continue
        try:
            if name != names[0]:
                cls = _stand_in(names[0], cls, message or "", attributes)
            if cls is loaded("pydantic_core", "ValidationError"):
                error = _new_validation_error(cls, validation if message else {"errors": []})
            else:
                error = _new(cls, args, initialise=message is not None)
            _fill(error, attributes, message)
        except Exception:
            if name == names[0]:
                reader.on_inexact(name, "it has state that was not recorded")
        else:
            return error
    return Exception(message)


def _stand_in(name: str, base: type, message: str, attributes: dict[str, object]) -> type:
    module, _, qualified = name.partition(":")
    body = {"__module__": module, "__qualname__": qualified, "_stands_in": True}
    body |= {fact: attributes[fact] for fact in _FACTS if fact in attributes}  # over any property
    return type(qualified.rpartition(".")[2], (base,), {**body, "__str__": lambda self: message})


def _new(cls: Any, args: list[object], *, initialise: bool) -> BaseException:
    # Only the part written in C is initialised. A class's own __init__ has its own arguments.
    native = cls
    while type(vars(native).get("__new__")) is not BuiltinFunctionType:
        native = native.__base__  # which gives it its layout, though another may come first
    error: BaseException = native.__new__(cls, *args)
    if initialise:
        native.__init__(error, *args)
    return error


def _fill(error: BaseException, attributes: dict[str, object], message: str | None) -> None:
    built_in = _built_in_names(error)
    set_attributes(error, {k: v for k, v in attributes.items() if k not in built_in})
    for name in attributes.keys() & built_in:
        BaseException.__setattr__(error, name, attributes[name])
    if message is not None and message_of(error) == "<str() failed>" != message:
        raise TypeError("it lacks state that was not recorded")


def _new_validation_error(cls: Any, validation: Tagged) -> BaseException:
    details = []
    for detail in validation["errors"]:
        if detail.pop("custom", False):
            custom = loaded("pydantic_core", "PydanticCustomError")
            detail["type"] = custom(detail["type"], detail["msg"], detail.get("ctx"))
        details.append(detail)
    options = {k: validation[k] for k in ("input_type", "hide_input") if k in validation}
    error: BaseException = cls.from_exception_data(validation.get("title", ""), details, **options)
    return error


def without_data(error: BaseException, message: str) -> BaseException:
    """A copy with the error's class, lines and causes, and `message` in place of each text.

    It keeps what a handler goes by: flags, enum members, and the numbers in `_FACTS`.
    """
    return _Blanker(message).copy(error)


class _Blanker:
    def __init__(self, message: str) -> None:
        self._message = message
        self._copies: dict[int, BaseException] = {}

    def copy(self, error: BaseException) -> BaseException:
        if id(error) in self._copies:
            return self._copies[id(error)]
        self._copies[id(error)] = Exception(self._message)  # for an error that holds itself
        copy = self._copies[id(error)] = self._rebuilt(error)
        for name in ("__traceback__", "__cause__", "__context__", "__suppress_context__"):
            held = getattr(error, name)
            is_error = isinstance(held, BaseException)
            BaseException.__setattr__(copy, name, self.copy(held) if is_error else held)
        return copy

    def _rebuilt(self, error: BaseException) -> BaseException:
        kind, facts = type(error), _facts(error)
        if kind is loaded("pydantic_core", "ValidationError"):
            return _new_validation_error(kind, {"title": self._message, "errors": []})
        args = self._args(error)
        attributes = {name: self._blank(held) for name, held in attributes_of(error).items()}
        attributes = {**attributes, **facts, **_blank_exchange(error), "__notes__": []}
        # If its class works its text or its facts out from what is gone, a subclass states them.
        name = f"{kind.__module__}:without_data.{kind.__qualname__}"
        for base in (None, *kind.__mro__):
            with suppress(Exception):  # a class may refuse the blanks, or subclasses
                cls = kind if base is None else _stand_in(name, base, self._message, facts)
                copy = _new(cls, args, initialise=True)
                _fill(copy, attributes, self._message)
                if _facts(copy) == facts:
                    return copy
        return Exception(self._message)

    def _args(self, error: BaseException) -> list[object]:
        if isinstance(error, OSError) and isinstance(error.errno, int):
            return [error.errno, self._message]
        return [*map(self._blank, error.args)] if len(error.args) > 1 else [self._message]

    def _blank(self, value: object) -> object:
        """Of the same type where that is easy, so that code which reads it goes on working."""
        if isinstance(value, bool | Enum):
            return value
        if isinstance(value, BaseException):
            return self.copy(value)
        if isinstance(value, list | tuple):  # such as the members of a group
            errors = [self.copy(one) for one in value if isinstance(one, BaseException)]
            return errors if isinstance(value, list) else tuple(errors)
        if isinstance(value, str):
            return self._message
        return type(value)() if type(value) in (int, float, bytes, dict, set) else None


def _facts(error: BaseException) -> dict[str, object]:
    facts = {}
    for name in _FACTS:
        with suppress(Exception):  # a property may raise anything
            value = getattr(error, name)
            # A code or a status may well be a user's, unless it is a small number or our own.
            is_fact = isinstance(value, int | float) and (name not in _CODES or abs(value) < 600)
            if is_fact or (isinstance(error, MsgfluxError) and isinstance(value, str)):
                facts[name] = value
    return facts


def _blank_exchange(error: BaseException) -> dict[str, object]:
    """For the error of any HTTP client, a request with no URL and a response with only its status.

    Handlers read `error.request.url`, and httpx raises if there is no request.
    """
    held = attributes_of(error)
    requests = [name for name in ("request", "_request") if hasattr(held.get(name), "url")]
    status = getattr(held.get("response"), "status_code", None)
    if not requests and not isinstance(status, int):
        return {}
    import httpx  # late, so that importing msgflux does not load it

    method = getattr(held[requests[0]], "method", None) if requests else None
    request = httpx.Request(method if isinstance(method, str) else "", "")
    blanks: dict[str, object] = dict.fromkeys(requests, request)
    if isinstance(status, int):
        blanks["response"] = httpx.Response(status, request=request)
    return blanks
