"""From a Python type to the schema that a model is shown, and from its JSON back to a value."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from msgflux.errors import UsageError
from msgflux.models.internal import json_in

Schema = dict[str, Any]


class Invalid(Exception):
    """What a model wrote cannot be used. The text says why, and is meant for the model."""


class _Untitled(GenerateJsonSchema):
    """A field's title only repeats its name, and costs tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def faults(error: ValidationError) -> str:
    """The first faults, on one line and without the input."""
    found = (
        (".".join(map(str, one["loc"])), one["msg"].removeprefix("Value error, "))
        for one in error.errors()[:10]
    )
    return "; ".join(f"{place}: {fault}" if place else fault for place, fault in found)


def parse(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not allowed")

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"not valid JSON ({error})") from None


class Typed:
    """A type's schema and validator.

    Args:
        kind: Anything that pydantic understands.
        what: Names it in errors.
    """

    def __init__(self, kind: Any, what: str) -> None:
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self.adapter.json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            raise no_schema(what, error) from error
        # A recursive model comes as a bare reference, and servers want an object at the root.
        self.schema = {**_resolved(schema, schema), **schema}
        self.schema.pop("$ref", None)

    def validate(self, data: Any) -> Any:
        try:
            drop_nulls(data, self.schema, self.schema)
            # As JSON, so that a strict model still takes a date as text and a tuple as a list.
            return self.adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise Invalid(faults(error)) from None
        except RecursionError:
            raise Invalid("nested too deeply") from None


def no_schema(what: str, error: PydanticUserError) -> UsageError:
    reason = error.message.splitlines()[0].partition(". Set ")[0]
    return UsageError(
        f"There is no JSON schema for {what}: {reason}. Use types that JSON can hold, such as "
        "numbers, text, lists, enums, dataclasses and pydantic models."
    )


class Output:
    """Reads an agent's `output_type`. One that is no object travels as `{"value": ...}`."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self._typed = Typed(kind, "output_type")
        self._writer = self._typed.adapter
        self._wrapped = "properties" not in self._typed.schema
        if self._wrapped:
            self._typed = Typed(create_model("Output", value=(kind, ...)), "output_type")
        self.schema = self._typed.schema

    def read(self, text: str) -> Any:
        value = self._typed.validate(parse(json_in(text)))
        return value.value if self._wrapped else value

    def write(self, value: object) -> str | None:
        """The JSON of a value, or `None` if it is not of this type."""
        try:
            data = self._writer.dump_json(value, by_alias=True, warnings="error").decode()
        except PydanticSerializationError:
            return None
        return f'{{"value":{data}}}' if self._wrapped else data


def drop_nulls(data: Any, schema: Any, root: Schema) -> None:
    """Remove each null that an optional field cannot hold, so that its default applies.

    Under a strict schema no field can be left out, so a model writes null for the default.
    """
    if not isinstance(data, dict | list):
        return
    for option in _options(schema, root):
        if isinstance(data, list):
            leading = option.get("prefixItems", ())
            for index, item in enumerate(data):
                inner = leading[index] if index < len(leading) else option.get("items")
                drop_nulls(item, inner, root)
        elif option is schema or _describes(option, data):
            fields, required = option.get("properties", {}), option.get("required", ())
            for key, value in list(data.items()):
                inner = fields.get(key, option.get("additionalProperties"))
                if value is not None:
                    drop_nulls(value, inner, root)
                elif key in fields and key not in required and not _takes_null(inner, root):
                    del data[key]


def _takes_null(schema: Any, root: Schema) -> bool:
    for option in _options(schema, root):
        kinds = option.get("type", "null")
        if (
            "null" in (kinds if isinstance(kinds, list) else [kinds])
            and None in option.get("enum", [None])
            and option.get("const") is None
            and not option.keys() & {"$ref", "allOf", "not"}  # these are not followed
        ):
            return True
    return False


def _describes(option: Schema, data: dict[str, Any]) -> bool:
    """Whether this member of a union can be the one that was meant."""
    tags = ((k, v) for k, v in option.get("properties", {}).items() if isinstance(v, dict))
    return data.keys() >= set(option.get("required", ())) and all(
        data.get(key) in (None, field["const"]) for key, field in tags if "const" in field
    )


def _options(schema: Any, root: Schema) -> Iterator[Schema]:
    if isinstance(schema, dict):
        schema = _resolved(schema, root)
        members = schema.get("anyOf") or schema.get("oneOf")
        if not members:
            yield schema
        for member in members or ():
            yield from _options(member, root)


def _resolved(schema: Schema, root: Schema) -> Schema:
    name = str(schema.get("$ref", "")).removeprefix("#/$defs/")
    return root.get("$defs", {}).get(name, schema)  # type: ignore[no-any-return]
