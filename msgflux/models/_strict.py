"""Rewrites a JSON schema for OpenAI's strict mode, where that keeps its meaning."""

import json
import re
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
_LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?<?[=!]|\\[1-9]")
_NOT_IN_LITERALS = re.compile(r'["\n]')
_MAX_ENUM_VALUES = 1000
_MAX_PROPERTIES = 5000
_MAX_CHARACTERS = 120_000  # of all names and literals together
_LARGE_ENUM, _MAX_LARGE_ENUM_CHARACTERS = 250, 15_000
_MAX_DEPTH = 10  # of objects in objects


class _Inexpressible(Exception):
    pass


def strict_schema(schema: _Schema, *, null_for_absent: bool = False) -> _Schema | None:
    """A strict copy of the schema, or `None` if strict mode cannot express it.

    Args:
        schema: It is not changed.
        null_for_absent: Whether an optional property with no default to write may be null. To a
            tool that edits, an empty list is not the same as none.
    """
    try:
        strict = _Rewriter(null_for_absent).rewrite(_inline_root(schema))
        if _Nesting(strict).deepest() > _MAX_DEPTH:
            return None
    except (_Inexpressible, RecursionError):
        return None
    is_plain = not strict.keys() & {"anyOf", "enum", "const"}
    return strict if strict.get("type") == "object" and is_plain else None


def _inline_root(schema: _Schema) -> _Schema:
    """pydantic makes a recursive model's root a reference, which strict mode refuses."""
    if "$ref" not in schema:
        return schema
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    return {**schema.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"), {}), **rest}


class _Rewriter:
    def __init__(self, null_for_absent: bool) -> None:
        self._null_for_absent = null_for_absent
        self._enum_values = self._properties = self._characters = 0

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
            if self._null_for_absent:
                _allow_nulls(schema, strict)
        self._check(strict)
        self._check_literals(strict)
        return strict

    def _check(self, strict: _Schema) -> None:
        self._enum_values += len(strict.get("enum", ()))
        self._properties += len(strict.get("properties", ()))
        if (
            not ("type" in strict or "anyOf" in strict or "$ref" in strict)
            or ("format" in strict and strict["format"] not in _FORMATS)
            or _LOOKAROUND_OR_BACKREFERENCE.search(str(strict.get("pattern", "")))
            or (_allows(strict, "array") and "items" not in strict)
            or self._enum_values > _MAX_ENUM_VALUES
            or self._properties > _MAX_PROPERTIES
        ):
            raise _Inexpressible

    def _check_literals(self, strict: _Schema) -> None:
        enum = strict.get("enum", ())
        values = [*enum, strict["const"]] if "const" in strict else enum
        text = "".join(map(str, [*values, *strict.get("properties", ()), *strict.get("$defs", ())]))
        self._characters += len(text)
        if (
            any(isinstance(value, dict | list) for value in values)
            or _NOT_IN_LITERALS.search(text)
            or (len(enum) > _LARGE_ENUM and len(text) > _MAX_LARGE_ENUM_CHARACTERS)
            or self._characters > _MAX_CHARACTERS
        ):
            raise _Inexpressible


class _Nesting:
    """Measures a strict schema, through references. Those may name only the root or its `$defs`."""

    def __init__(self, root: _Schema) -> None:
        definitions = {f"#/$defs/{name}": one for name, one in root.get("$defs", {}).items()}
        self._targets = {"#": root, **definitions}
        self._depths: dict[str, int] = {}

    def deepest(self) -> int:
        return max(map(self._depth_at, self._targets))

    def _depth_at(self, reference: str) -> int:
        if reference not in self._targets:
            raise _Inexpressible
        if reference not in self._depths:
            self._depths[reference] = 0  # recursion is allowed, and adds nothing
            self._depths[reference] = self._depth(self._targets[reference])
        return self._depths[reference]

    def _depth(self, schema: _Schema) -> int:
        if "$ref" in schema:
            return self._depth_at(str(schema["$ref"]))
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
        if "items" in schema:
            inner.append(schema["items"])
        return ("properties" in schema) + max(map(self._depth, inner), default=0)


def _require_all(schema: _Schema, strict: _Schema) -> None:
    """Require every property of an object, and forbid others."""
    if schema.get("additionalProperties", "properties" not in schema) is not False:
        raise _Inexpressible  # its keys are free
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if any(name not in properties for name in required):
        raise _Inexpressible  # it would forbid what it requires
    for name, one in properties.items():
        if not (name in required or "default" in one or _allows(one, "null", "array")):
            raise _Inexpressible  # no value would say that it was left out
    strict.setdefault("properties", {})
    strict.update(required=list(properties), additionalProperties=False)


def _allow_nulls(schema: _Schema, strict: _Schema) -> None:
    properties, required = strict["properties"], schema.get("required", ())
    for name, one in schema.get("properties", {}).items():
        if not (name in required or one.get("default") is not None or _allows(one, "null")):
            note = f"{properties[name].pop('description', '')} Null leaves it out.".lstrip()
            properties[name] = {"anyOf": [properties[name], {"type": "null"}], "description": note}


def _allows(schema: _Schema, *types: str) -> bool:
    own = schema.get("type")
    if isinstance(own, list):
        return any(one in types for one in own)
    if own is None and "null" in types:
        return any(_allows(one, "null") for one in schema.get("anyOf", ()))
    return own in types
