"""Pydantic models, dataclasses, named tuples and enum members, in and out of snapshots."""

import copy
import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._classes import attributes_of, loaded, set_attributes, stable_name
from msgflux.values._reader import Reader, Tagged
from msgflux.values._standins import Record
from msgflux.values._writer import Writer


def is_model(kind: type) -> bool:
    return issubclass(kind, loaded("pydantic.main", "BaseModel"))


def encode_object(writer: Writer, value: Any, kind: type) -> Json:
    """`None` for a value of any other kind."""
    if issubclass(kind, enum.Enum):
        return _object(writer, kind, {"name": value.name, "value": value.value}, {})
    if is_model(kind):
        return _model(writer, value, kind)
    if dataclasses.is_dataclass(kind):
        names = (field.name for field in dataclasses.fields(kind))
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        fields = dict(zip(kind._fields, tuple.__iter__(value), strict=True))
    else:
        return None
    return _object(writer, kind, fields, attributes_of(value))


def _object(
    writer: Writer, kind: type, fields: Mapping[str, object], held: Mapping[str, object]
) -> dict[str, Json]:
    data: dict[str, Json] = {"$": "object", "type": writer.name_of(kind)}
    data["fields"] = writer.fields(fields.items())
    if others := [(name, item) for name, item in held.items() if name not in fields]:
        data["attributes"] = writer.attributes(others)
    return data


def _model(writer: Writer, model: object, kind: Any) -> Json:
    held, declared = attributes_of(model), kind.model_fields
    given = held.pop("__pydantic_fields_set__")
    extra = held.pop("__pydantic_extra__", None) or {}
    private = held.pop("__pydantic_private__", None)
    fields = {name: item for name, item in vars(model).items() if name in declared}
    scrub = writer.policy.scrub  # the names of extra fields come from data, as a dict's keys do
    data = _object(writer, kind, fields | {scrub(k): v for k, v in extra.items()}, held)
    if unset := (fields.keys() | extra.keys()) - given:
        data["unset"] = [*sorted(map(scrub, unset))]
    if extra:
        data["extra"] = [*map(scrub, extra)]
    if shadowed := [(name, fields[name]) for name in extra if name in fields]:
        data["shadowed"] = writer.fields(shadowed)  # a field with an alias leaves its name free
    if private is not None:
        data["private"] = writer.attributes(private.items())
    return data


def decode_object(reader: Reader, data: Tagged) -> object:
    name = stable_name(str(data["type"]))
    fields = reader.fields(data["fields"])
    if (cls := reader.find_class(name)) is None:
        reader.on_unknown(name)
        return Record(name, fields)
    parts = {k: reader.fields(data[k]) for k in ("attributes", "private", "shadowed") if k in data}
    try:
        instance = _new_model(cls, fields, parts, data) if is_model(cls) else _new(cls, fields)
        set_attributes(instance, parts.get("attributes", {}))
    except Exception as error:
        reader.on_inexact(name, f"it does not fit today's class ({type(error).__name__}: {error})")
        return Record(name, fields)
    return instance


def _new(cls: Any, fields: Mapping[str, Any]) -> object:
    if issubclass(cls, enum.Enum):
        member = cls.__members__.get(fields["name"])
        return cls(fields["value"]) if member is None else member
    if issubclass(cls, tuple):
        return tuple.__new__(cls, [fields[field] for field in cls._fields])
    instance = object.__new__(cls)  # without __post_init__, whose work is in the recorded fields
    for field in dataclasses.fields(cls):
        if field.name in fields:
            object.__setattr__(instance, field.name, fields[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(instance, field.name, field.default_factory())
    return instance


def _new_model(
    cls: Any, fields: Mapping[str, object], parts: Mapping[str, dict[str, object]], data: Tagged
) -> object:
    """Not through `model_construct`, which runs `model_post_init` on what it has changed once."""
    declared, allows_extra = cls.model_fields, cls.model_config.get("extra") == "allow"
    recorded = {**fields, **parts.get("shadowed", {})}
    values: dict[str, object] = {}
    for name, field in declared.items():
        if name in recorded:
            values[name] = recorded[name]
        elif not field.is_required():  # added since the recording
            values[name] = _default(field, values)
    extra = {
        name: item
        for name, item in fields.items()
        if (allows_extra and name not in declared) or name in data.get("extra", ())
    }
    private = _private(cls, values, parts.get("private"))
    model = object.__new__(cls)
    given = (fields.keys() & (values.keys() | extra.keys())) - set(data.get("unset", ()))
    set_attributes(model, {**values, "__pydantic_fields_set__": given})
    if not cls.__pydantic_root_model__:
        set_attributes(model, {"__pydantic_extra__": extra if extra or allows_extra else None})
    if private is not None or not cls.__pydantic_root_model__:
        set_attributes(model, {"__pydantic_private__": private})
    return model


def _private(
    cls: Any, values: dict[str, object], recorded: dict[str, object] | None
) -> dict[str, object] | None:
    """The private attributes, with today's for those that the tape lacks."""
    if recorded is None and cls.__private_attributes__:
        # Version 1 kept none, so only `model_post_init` can give them. It gets a copy to change.
        recorded = cls.model_construct(**copy.deepcopy(values)).__pydantic_private__
    if recorded is None:
        return None
    undefined = loaded("pydantic_core", "PydanticUndefined")
    return recorded | {
        name: _default(attribute, values)
        for name, attribute in cls.__private_attributes__.items()
        if name not in recorded
        and (attribute.default_factory or attribute.default is not undefined)
    }


def _default(field: Any, values: dict[str, object]) -> object:
    if field.default_factory is None:
        return copy.deepcopy(field.default)
    takes_values = getattr(field, "default_factory_takes_validated_data", False)
    return field.default_factory(values) if takes_values else field.default_factory()
