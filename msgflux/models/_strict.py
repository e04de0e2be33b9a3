"""Rewrites a JSON schema for OpenAI's strict mode, where that keeps its meaning."""

import json
from typing import Any

_Schema = dict[str, Any]

_KEPT = {
    *("type", "title", "description", "enum", "const", "$ref", "required", "additionalProperties"),
    *("pattern", "format", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
# These constrain nothing.
_DROPPED = {
    *("default", "discriminator", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$comment"),
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_MAX_ENUM_VALUES = 1000
_MAX_PROPERTIES = 5000


class _Inexpressible(Exception):
    pass


def strict_schema(schema: _Schema) -> _Schema | None:
    """A strict copy of the schema, or `None` if strict mode cannot express it."""
    try:
        strict = _Rewriter().rewrite(_inline_root(schema))
    except _Inexpressible:
        return None
    return strict if strict.get("type") == "object" and "anyOf" not in strict else None


def _inline_root(schema: _Schema) -> _Schema:
    """pydantic makes a recursive model's root a reference, which strict mode refuses."""
    if "$ref" not in schema:
        return schema
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    return {**schema.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"), {}), **rest}


class _Rewriter:
    def __init__(self) -> None:
        self._enum_values = self._properties = 0

    def rewrite(self, schema: object) -> _Schema:
        if not isinstance(schema, dict):
            raise _Inexpressible
        strict: _Schema = {}
        for key, value in schema.items():
            if key in _KEPT:
                strict[key] = value
            elif key in ("properties", "$defs"):
                strict[key] = {name: self.rewrite(one) for name, one in value.items()}
            elif key == "items":
                strict[key] = self.rewrite(value)
            elif key == "anyOf" or (key == "oneOf" and "discriminator" in schema):
                strict["anyOf"] = [self.rewrite(one) for one in value]
            elif key not in _DROPPED:
                raise _Inexpressible
        if (default := schema.get("default")) is not None:
            # Every property becomes required, so the model must know what to write.
            note = f"Default: {json.dumps(default, ensure_ascii=False, default=str)}"
            strict["description"] = f"{strict.get('description', '')} {note}".lstrip()
        if "$ref" in strict and len(strict) > 1:  # a reference must stand alone
            strict["anyOf"] = [{"$ref": strict.pop("$ref")}]
        if _allows(strict, "object"):
            _require_all(schema, strict)
        self._check(strict)
        return strict

    def _check(self, strict: _Schema) -> None:
        self._enum_values += len(strict.get("enum", ()))
        self._properties += len(strict.get("properties", ()))
        if (
            not ("type" in strict or "anyOf" in strict or "$ref" in strict)
            or ("format" in strict and strict["format"] not in _FORMATS)
            or (_allows(strict, "array") and "items" not in strict)
            or self._enum_values > _MAX_ENUM_VALUES
            or self._properties > _MAX_PROPERTIES
        ):
            raise _Inexpressible


def _require_all(schema: _Schema, strict: _Schema) -> None:
    """Require every property of an object, and forbid others."""
    if schema.get("additionalProperties", "properties" not in schema) is not False:
        raise _Inexpressible  # its keys are free
    properties, required = schema.get("properties", {}), schema.get("required", ())
    for name, one in properties.items():
        if not (name in required or "default" in one or _allows(one, "null", "array")):
            raise _Inexpressible  # no value would say that it was left out
    strict.setdefault("properties", {})
    strict.update(required=list(properties), additionalProperties=False)


def _allows(schema: _Schema, *types: str) -> bool:
    own = schema.get("type")
    if isinstance(own, list):
        return any(one in types for one in own)
    if own is None and "null" in types:
        return any(_allows(one, "null") for one in schema.get("anyOf", ()))
    return own in types
