"""Built-in containers, text and numbers, and their subclasses, in and out of snapshots."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._classes import attributes_of, instance_dict, set_attributes, stable_name
from msgflux.values._reader import Reader, Tagged
from msgflux.values._writer import Writer

BASES = (dict, list, tuple, set, frozenset, deque, str, int, float, bytes, bytearray)

_FACTORIES = {cls.__name__: cls for cls in (*BASES, bool, complex, Counter, OrderedDict)}
_MAX_DEPTH = 48  # a subclass takes up to four levels of JSON, and a line may have 256


def base_of(kind: type) -> type | None:
    return next((base for base in BASES if issubclass(kind, base)), None)


def native_of(kind: type, base: type) -> Any:
    """The class whose methods read and fill an instance without running a subclass's code."""
    return next((cls for cls in (OrderedDict, defaultdict) if issubclass(kind, cls)), base)


def items_of(mapping: Any) -> Iterable[tuple[Any, Any]]:
    if issubclass(type(mapping), OrderedDict):  # which keeps an order of its own
        return [(key, dict.__getitem__(mapping, key)) for key in OrderedDict.__iter__(mapping)]
    return dict.items(mapping)


def base_value(value: Any, base: Any) -> Any:
    """What an instance holds as its built-in base, read without running a subclass's code."""
    if base is dict:
        return dict(items_of(value))
    if base is bytes or base is bytearray:
        return base(memoryview(value))
    if base is str or base is int or base is float:
        return getattr(base, f"__{base.__name__}__")(value)
    return base(base.__iter__(value))


def encode_builtin(writer: Writer, value: Any, base: Any) -> Json:
    """The value as its built-in base holds it."""
    if base is tuple:
        return {"$": "tuple", "items": writer.each(value, tuple)}
    if base is dict:
        return writer.mapping(value, items_of)
    if base is list:
        return writer.each(value, list)
    if base is set or base is frozenset:  # sorted, so that equal sets give equal data
        return {"$": base.__name__, "items": sorted(writer.each(value, base), key=repr)}
    if base is deque:
        return {"$": "deque", "items": writer.each(value, deque), "maxlen": value.maxlen}
    if base is bytes or base is bytearray:
        return writer.binary(base_value(value, bytes), base.__name__)
    return writer.value(base_value(value, base))


def encode_subclass(writer: Writer, value: Any, kind: type, base: type) -> Json:
    if len(writer.within) > _MAX_DEPTH:
        return writer.missing(value, f"nested more than {_MAX_DEPTH} deep")
    data: dict[str, Json] = {"$": "subclass", "type": writer.name_of(kind)}
    data["value"] = encode_builtin(writer, value, base)
    if instance_dict(value) is value:  # the `self.__dict__ = self` idiom
        data["items_are_attributes"] = True
    elif attributes := value.__reduce__()[1][1] if _is_struct(kind) else attributes_of(value):
        data["attributes"] = writer.attributes(attributes.items())
    if issubclass(kind, defaultdict) and (factory := value.default_factory) is not None:
        name = next((name for name, cls in _FACTORIES.items() if cls is factory), None)
        data["factory"] = name or writer.missing(value, "its default_factory is no built-in class")
    return data


def decode_subclass(reader: Reader, data: Tagged) -> object:
    name, value = stable_name(str(data["type"])), reader.value(data["value"])
    cls = reader.find_imported(name, type(value))
    if cls is None:
        reader.on_unknown(name)
        return value
    factory = data.get("factory")
    if factory is not None and not (isinstance(factory, str) and factory in _FACTORIES):
        reader.on_inexact(name, "its default_factory is no built-in class")
        return value
    attributes = reader.fields(data.get("attributes", {}))
    try:
        if _is_struct(cls):
            return cls(value, attributes)
        instance = _new(cls, value, _FACTORIES.get(factory or ""))
        set_attributes(instance, attributes)
        if data.get("items_are_attributes"):
            object.__setattr__(instance, "__dict__", instance)
    except (TypeError, AttributeError):  # a class written in C
        reader.on_inexact(name, "only its own library can make one")
        return value
    return instance


def _is_struct(cls: type) -> bool:
    """Whether it is a named tuple written in C, such as `time.struct_time`."""
    return "n_sequence_fields" in vars(cls)


def _new(cls: type, value: Any, factory: type | None) -> object:
    base = type(value)
    if base not in BASES:
        raise TypeError(f"{base.__name__} is no base of a stored subclass")
    native = native_of(cls, base)
    if base not in (dict, list, set, deque, bytearray):
        return native.__new__(cls, value)
    instance = native.__new__(cls)
    if base is dict:
        for key, item in value.items():
            native.__setitem__(instance, key, item)
        if factory is not None:
            vars(defaultdict)["default_factory"].__set__(instance, factory)
    elif base is deque:
        deque.__init__(instance, value, value.maxlen)
    else:
        native.__init__(instance, value)
    return instance
