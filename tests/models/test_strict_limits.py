"""Schemas at the edge of what strict mode takes."""

import pytest

from msgflux.agents import ToolSpec

TEXT = {"type": "string"}
TAGS = {"type": "array", "items": TEXT}


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def labels(count, length):
    return {"type": "string", "enum": [f"{number:0{length}}" for number in range(count)]}


def nested(depth):
    return holding(a=nested(depth - 1)) if depth else TEXT


def chained(depth):
    links = {f"d{n}": holding(a={"$ref": f"#/$defs/d{n + 1}"}) for n in range(1, depth)}
    return {**holding(a={"$ref": "#/$defs/d1"}), "$defs": {**links, f"d{depth}": TEXT}}


def sent_tool(provider, schema):
    provider.script("Good")
    with provider.model() as model:
        model("Go", tools=[ToolSpec(name="f", parameters=schema)])
    return provider.bodies[-1]["tools"][0]["function"]


@pytest.mark.parametrize(
    ("taken", "refused"),
    [
        (holding(a={"$ref": "#"}), holding(a=TEXT, b={"$ref": "#/properties/a"})),
        (chained(2), holding(a={"$ref": "#/$defs/missing"})),
        (holding(a=labels(300, 50)), holding(a=labels(300, 51))),
        (holding(a=labels(250, 61)), holding(a=labels(251, 61))),
        (holding(a=labels(200, 599)), holding(a=labels(200, 599), **{"b" * 200: TEXT})),
        (nested(10), nested(11)),
        (chained(10), chained(11)),
        (holding(a=TEXT | {"pattern": "^(?:a|b)$"}), holding(a=TEXT | {"pattern": "^(?!a)"})),
        (holding(a=TEXT | {"const": "6 in"}), holding(a=TEXT | {"const": '6"'})),
        (holding(a=TEXT | {"enum": ["a b"]}), holding(a=TEXT | {"enum": ["a\nb"]})),
        (holding(a=TAGS), holding(a=TAGS | {"enum": [["a"]]})),
        (holding(a=TEXT), holding(a=TEXT) | {"required": ["a", "b"]}),
    ],
)
def test_what_openai_refuses_in_strict_mode_is_sent_as_it_is(provider, taken, refused):
    assert sent_tool(provider, taken)["strict"] is True
    assert sent_tool(provider, refused) == {"name": "f", "parameters": refused}


def test_a_tools_optional_property_with_no_default_to_write_may_be_null(provider):
    optional = {"tags": TAGS | {"description": "New tags."}, "note": TEXT | {"default": None}}
    schema = holding(ids=TAGS, old=TAGS | {"default": []}, **optional) | {"required": ["ids"]}
    tool = sent_tool(provider, schema)
    assert tool["strict"] is True
    assert tool["parameters"]["properties"] == {
        "ids": TAGS,
        "old": TAGS | {"description": "Default: []"},
        "tags": {"anyOf": [TAGS, {"type": "null"}], "description": "New tags. Null leaves it out."},
        "note": {"anyOf": [TEXT, {"type": "null"}], "description": "Null leaves it out."},
    }


def test_an_output_gets_no_null_that_its_schema_would_refuse(provider):
    provider.script("{}")
    with provider.model() as model:
        model("Go", output_schema=holding(tags=TAGS) | {"required": []})
    sent = provider.bodies[0]["response_format"]["json_schema"]
    assert sent["strict"] is True
    assert sent["schema"] == holding(tags=TAGS) | {"additionalProperties": False}
